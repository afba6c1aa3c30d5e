"""`elementwise`: a row of the table of operations, made from the user's tensor code."""

from __future__ import annotations

import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorc as tc

from .. import registry
from ..fusion.inline import combiner
from ..ir import dtypes
from ..ir.dtypes import DType, as_dtype, bool_
from ..ir.graph import Apply, Function
from ..ir.ops import OPS, Op, OwnName, Partial
from ..ir.scalar import Expr, Routine, Spelling
from ..ir.verify import KINDS
from ..ir.walk import walk
from ..mathlib.operations import Generic
from ..ops.elementwise import apply
from ..ops.ufuncs import Ufunc
from ..tensor.tensor import Tensor
from ..transforms.gradients import grad
from . import formulas
from .formulas import Formula
from .graph_passes import as_tensor
from .patterns import positional
from .search import several

Spellings = Mapping[str, str | Mapping[Any, str]]
_DTYPES = {
    "b": ("bool",),
    "i": ("int8", "int16", "int32", "int64"),
    "u": ("uint8", "uint16", "uint32", "uint64"),
    "f": ("float32", "float64"),
    "c": ("complex64", "complex128"),
}
"""Those that a definition is traced in. Narrower floats are worked on in float32, and rounded once."""
_KINDS = ("f", "fc", "iu", "iuf", "iufc", "biu", "biuf", "biufc")
_IDENTIFIER = re.compile(r"[A-Za-z]\w*", re.ASCII)


def elementwise(
    definition: Callable[..., Any] | None = None,
    /,
    *,
    derivative: Callable[..., Any] | None = None,
    spellings: Spellings | None = None,
    name: str | None = None,
    kinds: str = "f",
) -> Any:
    """A new scalar operation, which broadcasts, promotes and fuses as `tc.exp` does. It also serves as a decorator.

    `definition` is elementwise tensor code, and is traced now, for each of the `kinds` of dtype. `derivative` takes
    the same operands, and the result too if it has a parameter for that, and returns the slope for each operand;
    without it the definition is differentiated. `spellings` gives a target, such as "cuda", an expression in its own
    language to use for float32, or a dict of them by dtype.

    >>> import tensorc as tc
    >>> softsign = tc.elementwise(
    ...     lambda x: x / (1 + abs(x)), spellings={"cuda": "__fdividef(x, 1 + fabsf(x))"}, name="softsign"
    ... )
    >>> tc.grad(lambda x: tc.sum(softsign(x)))(tc.asarray([1.0, -3.0], device="reference")).tolist()
    [0.25, 0.0625]
    """
    if definition is None:
        return functools.partial(elementwise, derivative=derivative, spellings=spellings, name=name, kinds=kinds)
    if not callable(definition) or not (derivative is None or callable(derivative)):
        raise TypeError("elementwise takes functions of tensors: the definition, and perhaps its derivative")
    if kinds not in _KINDS:
        raise ValueError(f"elementwise: kinds={kinds!r} is unknown; choose from {', '.join(map(repr, _KINDS))}")
    name, parameters = _name(name, definition), tuple(positional(definition))
    if not parameters:
        raise TypeError(f"elementwise: {name} needs a named parameter for each of its operands")
    taken = [as_dtype(each) for kind in kinds for each in _DTYPES[kind]]
    values = _values(name, definition, taken, len(parameters))
    if len({formula.steps[formula.results[0]].dtype == "bool" for x, formula in values.items() if x != "bool"}) > 1:
        raise TypeError(f"elementwise: {name} gives bools for some dtypes, and numbers for others")
    slopes = {x.name: _slopes(name, definition, derivative, x, len(parameters)) for x in taken if x.kind in "fc"}
    spelled = _spelled(name, spellings or {}, parameters, [x for x in taken if x.kind != "c"])
    function = _function(Recipe(name, parameters, kinds, values, slopes, spelled))
    function.__doc__ = definition.__doc__
    return function


class Recipe(NamedTuple):
    """All that makes an operation, by the names of dtypes. It is what a pickle holds."""

    name: str
    parameters: tuple[str, ...]
    kinds: str
    values: dict[str, Formula]
    slopes: dict[str, Formula | str]
    """Of the operands and the result, or else why there are none."""
    spellings: dict[str, tuple[Spelling, ...]]


class Name(OwnName):
    """It reads as the user's name and equals that text, but two differ if their recipes do.

    Graphs and caches know an operation by its name, so a new definition finds nothing that was made for the last.
    """

    digest: str
    recipe: Recipe

    def __new__(cls, recipe: Recipe) -> Name:
        name = super().__new__(cls, recipe.name)
        name.recipe, name.digest = recipe, hashlib.sha256(repr(_with_digests(recipe)).encode()).hexdigest()
        name.row = _row(name)
        return name

    def __eq__(self, other: object) -> bool:
        return self.digest == other.digest if isinstance(other, Name) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return Name, (self.recipe,)


def _with_digests(recipe: Recipe) -> tuple[Any, ...]:
    """It may be written with other operations of the user's."""
    found = [x for x in (*recipe.values.values(), *recipe.slopes.values()) if isinstance(x, Formula)]
    used = [step.attr.name for formula in found for step in formula.steps if isinstance(step.attr, Apply)]
    return recipe, [name.digest for name in used if isinstance(name, Name)]


def _name(name: str | None, definition: Callable[..., Any]) -> str:
    """One that tensorc uses itself gets a prefix, since passes know what those mean."""
    if name is None:
        name = getattr(definition, "__name__", "")
        name = name if _IDENTIFIER.fullmatch(name) else "operation"
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise ValueError(f"elementwise: a name is a letter and then letters, digits or underscores, not {name!r}")
    own = [*OPS, *KINDS, *tc.__all__, "adjoint_scan"]
    return f"own_{name}" if name in own else str(name)


def _values(name: str, definition: Callable[..., Any], taken: Sequence[DType], count: int) -> dict[str, Formula]:
    """But for the integers that one of its numbers does not fit, as a hash's multiplier fits few."""
    found = {}
    for dtype in taken:
        try:
            found[dtype.name] = _value(name, definition, dtype, count)
        except OverflowError:
            if dtype.kind not in "iu" or (dtype is dtypes.uint64 and not found):
                raise
    return found


def _value(name: str, definition: Callable[..., Any], dtype: DType, count: int) -> Formula:
    formula = formulas.traced(f"elementwise: {name}", lambda *x: several(definition(*x)), dtype, count)
    if len(formula.results) != 1:
        raise TypeError(f"elementwise: {name} must return one tensor, not {len(formula.results)}")
    if (found := formula.steps[formula.results[0]].dtype) not in (dtype.name, "bool"):
        raise TypeError(f"elementwise: {name} must give its operands' dtype or bool, and turns {dtype} into {found}")
    return formula


def _slopes(
    name: str, definition: Callable[..., Any], derivative: Callable[..., Any] | None, dtype: DType, count: int
) -> Formula | str:
    label = f"elementwise: the derivative of {name}"
    if derivative is None:
        if dtype.kind == "c":
            return "complex operands need one to be given"
        slopes = grad(lambda *x: tc.sum(definition(*x)), argnums=tuple(range(count)))
        try:
            return formulas.traced(label, lambda *x: slopes(*x[:count]), dtype, count + 1)
        except TypeError as error:
            return str(error)
    if (taken := len(positional(derivative))) not in (count, count + 1):
        raise TypeError(f"{label} takes its {count} operands and perhaps its result, not {taken} parameters")

    def code(*x: Tensor) -> list[Any]:
        return [0 if slope is None else tc.astype(slope, dtype) for slope in several(derivative(*x[:taken]))]

    formula = formulas.traced(label, code, dtype, count + 1)
    if len(formula.results) != count:
        raise TypeError(f"{label} must return a slope for each of {count} operands, not {len(formula.results)}")
    return formula


def _spelled(
    name: str, spellings: Spellings, parameters: tuple[str, ...], taken: Sequence[DType]
) -> dict[str, tuple[Spelling, ...]]:
    if not isinstance(spellings, Mapping):
        raise TypeError(f'elementwise: the spellings of {name} are a dict such as {{"cuda": "__expf(x)"}}')
    found: dict[str, tuple[Spelling, ...]] = {}
    for target, texts in spellings.items():
        registry.renderer(target)
        for key, text in (texts if isinstance(texts, Mapping) else {dtypes.float32: texts}).items():
            if (dtype := as_dtype(key)) not in taken:
                raise ValueError(f"elementwise: {name} can be spelled for {', '.join(map(str, taken))}, not {dtype}")
            if not isinstance(text, str) or not text.strip():
                raise TypeError(f"elementwise: a spelling is source code, and that of {name} for {target} is {text!r}")
            found[dtype.name] = (*found.get(dtype.name, ()), Spelling(target, parameters, text))
    return found


def _function(recipe: Recipe) -> Ufunc:
    name = Name(recipe)
    too_narrow = {dtype for kind in recipe.kinds for dtype in _DTYPES[kind]} - recipe.values.keys()

    def function(*operands: Any) -> Tensor:
        if too_narrow and (dtype := tc.result_type(*operands)).name in too_narrow:
            raise OverflowError(f"{recipe.name} has a number that is out of bounds for {dtype}")
        return apply(name, *operands)

    function.__name__ = function.__qualname__ = recipe.name
    listed = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in recipe.parameters]
    vars(function)["__signature__"] = inspect.Signature(listed)
    ufunc = Ufunc(function)
    ufunc.nin, ufunc.pickled = len(listed), (_function, (recipe,))
    return ufunc


def _row(name: Name) -> Op:
    recipe = name.recipe
    functions = {as_dtype(dtype): formula.function() for dtype, formula in recipe.values.items()}
    definitions = {dtype: _definition(name, function) for dtype, function in functions.items()}
    widest = functions[max(functions, key=lambda dtype: (dtype.kind == "f", dtype.bits))]
    is_test = widest.results[0].dtype is bool_

    def by_dtype(use: Any, *operands: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return definitions[use.dtype if use.dtype in definitions else dtypes.float32](*(x for y in operands for x in y))

    def on_arrays(*arrays: Any) -> Any:
        return formulas.evaluate(functions[as_dtype(arrays[0].dtype)], arrays)

    count = len(recipe.parameters)
    return Op(
        name,
        on_arrays,
        count,
        {recipe.kinds: Generic(by_dtype)},
        tuple(None if is_test else Partial(functools.partial(_slope, recipe, place)) for place in range(count)),
        result="bool" if is_test else "same",
        cost=sum(OPS[x.op].cost for x in walk(widest.results) if x.kind == "map"),
        folds=False,
    )


def _definition(name: Name, function: Function) -> Callable[..., tuple[Expr, ...]]:
    """A real one is a function of the generated source, which a target may spell in its own way."""
    combine, dtype = combiner(function), function.parameters[0].dtype
    if dtype.kind == "c":
        return combine
    routine = Routine(
        f"{name}_{name.digest[:6]}" + f"_{dtype}" * (dtype.register is not dtype),
        lambda *operands: combine(*operands)[0],
        parameters=tuple(f"x{place}" for place in range(len(function.parameters))),
        spellings=name.recipe.spellings.get(dtype.name, ()),
    )
    return lambda *operands: (routine(*operands),)


def _slope(recipe: Recipe, place: int, xp: Any, result: Tensor, *operands: Tensor) -> Tensor:
    if isinstance(slopes := recipe.slopes[result.dtype.name], str):
        raise TypeError(f"{recipe.name} has no derivative ({slopes}); give tc.elementwise its `derivative`")
    return as_tensor(slopes.function()(*(x.node for x in (*operands, result)))[place])
