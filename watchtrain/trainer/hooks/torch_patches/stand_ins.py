"""Takes the place of a native function for a while, and reports each call's result."""

import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.inspection import bytecode

# By owner and name. They last as long as the process, since TorchScript knows them by their ids.
_stand_ins: dict[tuple[Any, str], "StandIn"] = {}


class StandIn:
    """Takes a native function's place. It compares, hashes and pickles as that function does."""

    def __init__(self, owner: Any, name: str) -> None:
        self.__wrapped__ = getattr(owner, name)
        self._owner = owner
        self._name = name
        self._is_inherited = name not in vars(owner)
        self._report: Callable[..., None] | None = None
        jit = sys.modules["torch.jit._builtins"]
        if operator := jit._find_builtin(self.__wrapped__):
            jit._register_builtin(self, operator)

    def step_in(self, report: Callable[..., None]) -> None:
        if getattr(self._owner, self._name) is self.__wrapped__:  # or else another library has patched it
            self._report = report
            setattr(self._owner, self._name, self)

    def step_out(self) -> None:
        self._report = None
        if vars(self._owner).get(self._name) is self:
            if self._is_inherited:
                delattr(self._owner, self._name)
            else:
                setattr(self._owner, self._name, self.__wrapped__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        report = self._report
        if report and sys.modules["torch"]._C._has_torch_function(args):
            # A subclass or a mode is about to be told which function this is, and may ask by identity.
            self.step_out()
            try:
                return self.__wrapped__(*args, **kwargs)
            finally:
                self.step_in(report)
        try:
            result = self.__wrapped__(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        if report:
            try:
                report(self._name, args, result)
            except Exception as fault:
                self.step_out()
                warn_of_fault(fault, "the validation loss")
        return result

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if not isinstance(self._owner, type):
            return self
        return self.__wrapped__ if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


class CallStandIn(StandIn):
    """For `torch.mean` and `torch.sum`, which libraries pass around and then recognise with `is`.

    They stay in the module. While this stands in, the module gives it only to code that calls it on the spot.
    """

    def step_in(self, report: Callable[..., None]) -> None:
        if type(self._owner) in (types.ModuleType, _TappedModule):
            self._report = report
            self._owner.__class__ = _TappedModule

    def step_out(self) -> None:
        self._report = None
        if type(self._owner) is _TappedModule:
            self._owner.__class__ = types.ModuleType  # type: ignore[assignment]


class _TappedName:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: Any = None) -> Any:
        if module is None or self._name not in vars(module):
            raise AttributeError(self._name)
        function = vars(module)[self._name]
        found = _stand_ins.get((module, self._name))
        caller = sys._getframe(1)
        is_ours = found is not None and found.__wrapped__ is function
        return found if is_ours and bytecode.loads_to_call(caller.f_code, caller.f_lasti) else function

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self._name] = value

    def __delete__(self, module: Any) -> None:
        del vars(module)[self._name]


class _TappedModule(types.ModuleType):
    mean = _TappedName()
    sum = _TappedName()

    def __getattr__(self, name: str) -> Any:
        """Without this method, Python 3.14 reads a module's variables directly at lines that run often."""
        return types.ModuleType.__getattribute__(self, name)

    def __reduce__(self) -> Any:
        """cloudpickle knows a module by its exact type."""
        return importlib.import_module, (self.__name__,)


def stand_in(owner: Any, name: str, kind: type[StandIn] = StandIn) -> StandIn:
    if (owner, name) not in _stand_ins:
        _stand_ins[owner, name] = kind(owner, name)
    return _stand_ins[owner, name]
