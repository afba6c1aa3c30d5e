"""Two passes that tensorc finds by their entry points. No program has to import this module."""

import tensorc as tc

expm1 = tc.rewrite(lambda x: tc.exp(x) - 1, lambda x: tc.expm1(x), name="expm1")


class LogSumExp(tc.Suggester):
    """Take the largest term out of log(sum(exp(x))), along any axes, so that no term overflows."""

    name = "log_sum_exp"
    subjects = (tc.Graph,)

    def suggest(self, graph, target):
        yield tc.Suggestion("shift the terms by their maximum", lambda: tc.map_graph(graph, shift))


def shift(log):
    if log.name != "log" or log.result.dtype.kind != "f":
        return None
    total = log.producer(0)
    terms = total.producer(0) if total.name == "sum" else None
    if terms is None or terms.name != "exp" or terms.result.size == 0:
        return None
    (x,) = terms.operands
    top = tc.max(x, axis=total.axes, keepdims=True)
    top = tc.where(tc.isfinite(top), top, 0)
    # The largest term is now 1. Written with log, the result would match in its turn, and the pass never settle.
    return tc.log1p(tc.sum(tc.exp(x - top), axis=total.axes) - 1) + tc.squeeze(top, total.axes)
