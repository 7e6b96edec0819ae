"""The ways in which a caller names a job, and what each tells a type checker."""

from collections.abc import Callable, Coroutine
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Never, Protocol, TypeAlias, TypeVar

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decoding import DataDecoder
from milvaion_worker.jobs.data.results import ResultDecoder
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import checked

if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import TypeForm

    # With defaults, a bare `Run` stays valid in strict mode. `typing` has them from Python 3.13.
    Data = typing_extensions.TypeVar("Data", default=Any)
    Result = typing_extensions.TypeVar("Result", default=Any)
    _Data_contra = typing_extensions.TypeVar("_Data_contra", contravariant=True, default=Any)
    _Result_co = typing_extensions.TypeVar("_Result_co", covariant=True, default=Any)
else:
    Data, Result = TypeVar("Data"), TypeVar("Result")
    _Data_contra, _Result_co = TypeVar("_Data_contra"), TypeVar("_Result_co")

_UNDECLARED: Any = None
_TYPING = ("types", "typing", "typing_extensions")


@dataclass(frozen=True)
class JobRef(Generic[_Data_contra, Result]):
    """A job that is known by its name and its types, without its handler.

    With it, a caller can dispatch the job without importing the job's code. `data` and `result`
    are the types that the handler takes and returns, and one that is left out is not checked.
    `worker_id` names the worker that runs the job, if that is not the client's own.
    """

    name: str
    _: KW_ONLY
    data: "TypeForm[_Data_contra]" = _UNDECLARED
    result: "TypeForm[Result]" = _UNDECLARED
    worker_id: str | None = None

    def __post_init__(self) -> None:
        checked("A JobRef's name", self.name, kinds.TEXT)
        checked("worker_id", self.worker_id, kinds.WORKER_ID.or_none())
        try:
            for role, given in (("data", self.data), ("result", self.result)):
                if not (given is None or callable(given) or type(given).__module__ in _TYPING):
                    raise ConfigurationError(f"{role} takes a type, not a {type(given).__name__}.")
            _ = self._data_decoder
            if problem := self._result_decoder.problem:
                raise ConfigurationError(f"Its result cannot be built. Leave result out. {problem}")
        except ConfigurationError as error:
            raise ConfigurationError(f"Cannot refer to {self.name!r}: {error}") from None

    @cached_property
    def _data_decoder(self) -> DataDecoder:
        return DataDecoder(self.data or Any)

    @cached_property
    def _result_decoder(self) -> ResultDecoder:
        return ResultDecoder(self.result or Any)


class _TakesData(Protocol[_Data_contra, _Result_co]):
    """The further arguments stand for the handler's dependencies."""

    def __call__(
        self, ctx: JobContext, data: _Data_contra, /, *args: Any, **kwargs: Any
    ) -> _Result_co: ...


_TakesNoData: TypeAlias = (
    Callable[[JobContext], Result] | Callable[Concatenate[JobContext, None, ...], Result]
)

JobWithData: TypeAlias = JobRef[Data, Result] | _TakesData[Data, Result]
JobWithoutData: TypeAlias = JobRef[None, Result] | _TakesNoData[Result]
AnyJob: TypeAlias = str | JobRef[Any, Result] | Callable[..., Result]

# mypy cannot tell `Result` from a coroutine of it within one union, so these need overloads of
# their own, ahead of the others.
AsyncJobWithData: TypeAlias = _TakesData[Data, Coroutine[Any, Any, Result]]
AsyncJobWithoutData: TypeAlias = _TakesNoData[Coroutine[Any, Any, Result]]
AnyAsyncJob: TypeAlias = Callable[..., Coroutine[Any, Any, Result]]

JobData: TypeAlias = Data | Callable[[Data, Never], Never]
"""The callable makes mypy read the data after the job, so that a literal can be a TypedDict."""
