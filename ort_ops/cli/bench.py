"""`bench`: is the model faster?"""

from dataclasses import replace

from ort_ops.cli.graph_commands import count_actions, summarize, uses_our_kernels
from ort_ops.cli.output import print_json, print_table, progress, say
from ort_ops.cli.workload import describe, input_shapes
from ort_ops.verification.arrays import Feeds
from ort_ops.verification.subject import Subject, failing_as
from ort_ops.verification.timing import Spread, repeatable_run, time_in_turn, timing_options

# Two sessions of one model differ by about this much, through where their memory happens to lie.
_NOISE = 1.02


def bench_model(subject: Subject, feeds: Feeds, rounds: int, as_json: bool) -> bool:
    subject = replace(subject, options=timing_options(), tf32=True)  # As ORT's default has it.
    stock, ours = subject.stock_session(), subject.our_session()
    with failing_as("the model failed to run"):
        calls = {"stock": repeatable_run(stock, feeds), "ours": repeatable_run(ours, feeds)}
        seconds = time_in_turn(calls, progress(range(rounds), "Timing"))
    times = {side: Spread.of(samples * 1e3) for side, samples in seconds.items()}
    speedup = Spread.of(seconds["stock"] / seconds["ours"])
    gain, verdict = judge(speedup, uses_our_kernels(ours.report))
    if as_json:
        print_json(
            {
                "gain": gain,
                "verdict": verdict,
                "provider": subject.provider,
                **count_actions(ours.report),
                "inputs": input_shapes(feeds),
                "rounds": rounds,
                **{f"{side}_ms": spread._asdict() for side, spread in times.items()},
                "speedup": speedup._asdict(),
            }
        )
    else:
        say(f"{describe(subject, feeds)}: {summarize(ours.report)}")
        print_table(
            ("", "median, ms", f"middle half of {rounds} rounds"),
            (
                (side, f"{t.median:.4g}", f"{t.low:.4g} to {t.high:.4g}")
                for side, t in times.items()
            ),
        )
        say(verdict)
    return gain


def judge(speedup: Spread, changed: bool) -> tuple[bool, str]:
    """Whether there is a gain, and that in words."""
    figures = f"{speedup.median:.2f}x the speed of stock ({speedup.low:.2f} to {speedup.high:.2f})"
    if not changed:
        return False, "No gain: no node uses our kernels."
    if speedup.low > _NOISE:
        return True, f"Faster: {figures}."
    if speedup.high < 1 / _NOISE:
        return False, f"No gain: ours is slower, at {figures}."
    return False, f"No gain: {figures} is within the noise."
