"""All that we use of Numba beyond its public interface. It is why Numba's version is bounded."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numba
from llvmlite import ir
from llvmlite.binding import Linkage, ModuleRef
from numba import types
from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.dispatcher import Dispatcher
from numba.core.environment import lookup_environment
from numba.core.errors import UnsupportedBytecodeError
from numba.core.imputils import impl_ret_borrowed
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import intrinsic, register_jitable
from numba.np.ufunc.dufunc import DUFunc

from coexdbscan.core.collector import without_collecting

COMPILE_ERRORS = (numba.NumbaError, UnsupportedBytecodeError)
Jitted = Dispatcher
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_NO_RUNTIME = {"_nrt": False}  # and so no allocation
_INLINE = dict.fromkeys(("nopython", "forceinline", "no_cpython_wrapper"), True)


class Shelf(Protocol):
    """Keeps one function's compiled code. A variant names argument types and a processor."""

    def load(self, variant: str) -> bytes | None: ...

    def save(self, variant: str, code: bytes) -> None: ...


class _Cache(NullCache):
    """Numba's own has an index that writers race for, and depends on where the source lies."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        target_context.refresh()
        code = self._shelf.load(repr((sig, target_context.codegen().magic_tuple())))
        return CompileResult._rebuild(target_context, *pickle.loads(code)) if code else None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # which are addresses in this process
            variant = repr((sig, cres.codegen.magic_tuple()))
            self._shelf.save(variant, serialize.dumps(cres._reduce()))


class _PartCode(JITCodeLibrary):
    """Code that is only linked into other code, and is optimised and made machine code there.

    Numba would do both for every function, and again for each of its callers up to the last.
    """

    def _optimize_functions(self, ll_module: ModuleRef) -> None:
        pass

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> ModuleRef:
        """With all that it calls, as functions that go once they are inlined."""
        if self._shared_module is None:
            parts: list[Any] = [self]
            others: list[Any] = []
            for part in parts:
                for each in part._linking_libraries:
                    if each not in parts and each not in others:
                        (parts if isinstance(each, _PartCode) else others).append(each)
            module = self._final_module.clone()
            for part in parts[1:]:
                module.link_in(part._final_module, preserve=True)
            for other in others:
                module.link_in(other._get_module_for_linking(), preserve=True)
            for function in module.functions:
                if not function.is_declaration and function.linkage == Linkage.external:
                    function.linkage = Linkage.linkonce_odr
            self._shared_module = module
        return self._shared_module


class _WholeCode(JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        """Only now can its parts be given the environments that `print` needs."""
        super()._finalize_final_module()
        for variable in self._final_module.global_variables:
            if (environment := lookup_environment(variable.name)) is not None:
                self.codegen.set_env(variable.name, environment)


class _KernelCode(_WholeCode):
    """Optimised once, as a whole. Numba's two earlier rounds serve to count fewer references."""

    def add_ir_module(self, ir_module: ir.Module) -> None:
        for function in ir_module.functions:
            if not function.is_declaration:
                function.attributes.add("noinline")
                if ir_module.name == "wrapper":  # long, and only unpacks Python's arguments
                    function.attributes.add("optnone")
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: ModuleRef) -> None:
        pass

    def _optimize_final_module(self) -> None:
        passes = self._codegen._module_pass_manager()
        manager, *builder = passes if isinstance(passes, tuple) else [passes]  # before Numba 0.62
        manager.run(self._final_module, *builder)


class _LoopCode(_WholeCode):
    """Optimised twice. Only the second round moves loads out of a loop and removes its branches."""

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        super()._optimize_final_module()


class _LeanLower(Lower):
    """Leaves out copying that only counted references need, and that LLVM is slow to remove."""

    def init(self) -> None:
        super().init()
        self._arguments: dict[str, ir.Value] = {}

    def storevar(self, value: ir.Value, name: str, argidx: int | None = None) -> None:
        if argidx is not None and len(self.func_ir._definitions[name]) == 1:
            self._arguments[name] = value
        else:
            super().storevar(value, name, argidx)

    def loadvar(self, name: str) -> ir.Value:
        return self._arguments.get(name) or super().loadvar(name)

    def delvar(self, name: str) -> None:
        pass


@register_pass(mutates_CFG=True, analysis_only=False)
class _LeanLowering(NativeLowering):
    _name = "coexdbscan_lowering"
    lowering_class = _LeanLower


class _Compiler(Compiler):
    code: type[JITCodeLibrary] = _WholeCode

    def compile_extra(self, func: Callable[..., object]) -> CompileResult:
        library = self.state.library = self.code(self.state.targetctx.codegen(), func.__qualname__)
        library.enable_object_caching()
        with without_collecting():
            return super().compile_extra(func)

    def define_pipelines(self) -> list[PassManager]:
        [pipeline] = super().define_pipelines()
        if not self.state.flags.nrt:
            pipeline.passes = [
                (_LeanLowering if each is NativeLowering else each, title)
                for each, title in pipeline.passes
                if each not in (InlineClosureLikes, NopythonRewrites)  # for array expressions
            ]
            pipeline.finalize()
        return [pipeline]


class _KernelCompiler(_Compiler):
    code = _KernelCode


class _LoopCompiler(_Compiler):
    code = _LoopCode


class _PartCompiler(_Compiler):
    code = _PartCode

    def compile_extra(self, func: Callable[..., object]) -> CompileResult:
        # With no machine code there is nothing to call, but Numba wants a built-in of its own.
        self.state.targetctx = self.state.targetctx.subtarget(get_executable=lambda *_: [].copy)
        return super().compile_extra(func)


def without_runtime(function: Callable[..., object], shelf: Shelf | None = None) -> Any:
    """A function that Python can call, which releases the GIL and counts no references."""
    options = _OPTIONS | _NO_RUNTIME | {"nopython": True, "nogil": True}
    compiled: Any = CPUDispatcher(function, targetoptions=options, pipeline_class=_KernelCompiler)
    compiled._cache = NullCache() if shelf is None else _Cache(shelf)
    return compiled


def c_function(
    function: Callable[..., object], signature: Any, shelf: Shelf | None, loops: bool = False
) -> CFunc:
    """As `numba.cfunc`. Its `address` is valid for as long as it lives."""
    compiler = _LoopCompiler if loops else _Compiler
    parts = signature.args, signature.return_type
    compiled: Any = CFunc(function, parts, {}, {"error_model": "numpy"}, compiler)
    compiled._cache = NullCache() if shelf is None else _Cache(shelf)
    compiled.compile()
    return compiled


def jitable(**options: bool) -> Callable[[Any], Any]:
    """Let compiled code call a function, which stays plain Python for Python."""
    return register_jitable(pipeline_class=_PartCompiler, **_OPTIONS, **options)


class _Inlined(CPUDispatcher):
    """Takes every signed integer as int64. Numba would compile again for each width and literal."""

    def get_call_template(self, args: Sequence, kws: Any) -> Any:
        plain = map(types.unliteral, args)
        wide = tuple(types.int64 if each in types.signed_domain else each for each in plain)
        return super().get_call_template(wide, kws)


def inlined(function: Callable[..., object]) -> Any:
    """A function that only those `without_runtime` can call."""
    options = _OPTIONS | _NO_RUNTIME | _INLINE
    return _Inlined(function, targetoptions=options, pipeline_class=_PartCompiler)


def python_function(value: object) -> object:
    """What one of Numba's decorators wrapped, or None."""
    # Once it is unpickled, a function of `numba.vectorize` has no public way back to its code.
    inner = getattr(value, "_dispatcher", None) if isinstance(value, DUFunc) else value
    return getattr(inner, "py_func", None)


def options_of(value: object) -> Mapping[str, object]:
    """Those that were given to `numba.njit`."""
    return getattr(value, "targetoptions", {})


def is_jitclass(kind: type) -> bool:
    return hasattr(kind, "class_type")


def instruction(
    result: types.Type, *parameters: types.Type
) -> Callable[[Callable[..., ir.Value | None]], Callable[..., Any]]:
    """Make an intrinsic of `emit(builder, *arguments)`, which takes and returns LLVM values."""

    def declare(emit: Callable[..., ir.Value | None]) -> Callable[..., Any]:
        def lower(context: BaseContext, builder: ir.IRBuilder, _: object, values: list) -> ir.Value:
            return emit(builder, *values) or context.get_dummy_value()

        typed = result(*parameters), lower
        by_arity: dict[int, Callable[..., object]] = {
            1: lambda context, a: typed,
            2: lambda context, a, b: typed,
            3: lambda context, a, b, c: typed,
            6: lambda context, a, b, c, d, e, f: typed,
        }
        return intrinsic(by_arity[len(parameters)])

    return declare


@intrinsic
def read_only(context: object, array: types.Array) -> tuple[object, Callable[..., ir.Value]]:
    """The same array, of a type that compiled code cannot write to."""
    result = array.copy(readonly=True)

    def lower(context: BaseContext, builder: ir.IRBuilder, _: object, values: list) -> ir.Value:
        return impl_ret_borrowed(context, builder, result, values[0])

    return result(array), lower
