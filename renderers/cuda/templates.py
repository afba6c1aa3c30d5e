"""Fills the Jinja templates that hold wgmma's pipeline."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any


@functools.cache
def _environment() -> Any:
    import jinja2  # here, since only Tensor Core kernels repay the time that importing it takes

    # PTX operand lists contain Jinja's usual block opener.
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        block_start_string="<%",
        block_end_string="%>",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )


def fill(template: str, **values: Any) -> str:
    return str(_environment().get_template(template).render(values))
