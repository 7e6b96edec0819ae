from django.db import transaction
from django.forms import modelform_factory
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

from milvaion_worker.contrib.django import dispatch_on_commit, get_client
from orders.jobs import charge
from orders.models import Order

OrderForm = modelform_factory(Order, fields=["email", "cents", "card"])


@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    with transaction.atomic():
        order = form.save()
        dispatch_on_commit(get_client(), charge, order.pk)
    return JsonResponse({"id": order.pk, "state": order.state}, status=201)


@require_GET
def show_order(request: HttpRequest, order_id: int) -> JsonResponse:
    order = get_object_or_404(Order, pk=order_id)
    return JsonResponse({"id": order.pk, "state": order.state})
