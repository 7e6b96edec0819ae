from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from milvaion_worker.contrib.django import dispatch_on_commit, get_client
from orders.jobs import pay
from orders.models import Order
from shop.tasks_api import task


@task(queue_name="mail")
def defined_beside_views():
    return "found"


@transaction.atomic
def place_order(request):
    dispatch_on_commit(get_client(), pay, Order.objects.create().pk)
    return HttpResponse()


urlpatterns = [path("orders", place_order)]
