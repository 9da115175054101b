import pytest

from adapt.evaluation.findings import report_warnings
from adapt.evaluation.summary import print_report


def of_text(name, difference, interval, verdict):
    change = {"difference": difference, "interval": interval, "verdict": verdict}
    return report_warnings(
        {"sets": {name: {"base": {"bits_per_byte": 2}, "result": {"bits_per_byte_change": change}}}}
    )


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("target", (0.2, [0.1, 0.3], "worse"), "The result is worse: it needs 10.0% more bits"),
        ("target", (-0.2, [-0.5, 0.1], "within noise"), "which is within noise: -10.0% (-25.0 to +5.0)."),
        ("target", (-0.2, None, "too few to tell"), "too short to tell this from noise."),
        (
            "eval/flores",
            (0.02, [0.01, 0.03], "worse"),
            "1.0% more bits per byte than its base on the set flores.",
        ),
        ("target/tam", (0.2, [0.1, 0.3], "worse"), "on held-out Tamil text. It needs more text"),
        ("replay", (0.2, [0.1, 0.3], "worse"), "Raise `data.replay_share`"),
    ],
)
def test_a_loss_and_a_doubtful_gain_are_said_plainly(name, change, words):
    (warning,) = of_text(name, *change)
    assert words in warning


def test_a_clear_gain_and_steady_replay_need_no_warning():
    assert of_text("target", -0.2, [-0.3, -0.1], "better") == []
    assert of_text("replay", 0.001, [-0.01, 0.01], "within noise") == []


def test_a_task_warns_of_noise_of_chance_and_of_cut_prompts():
    base = {
        "metric": "accuracy",
        "examples": 200,
        "interval": [0.45, 0.6],
        "above_chance": False,
        "truncated": 7,
    }
    change = {"difference": 0.03, "interval": [-0.02, 0.08], "verdict": "within noise"}
    sides = {"base": base, "result": base | {"change": change, "truncated": 0}}
    noise, chance, cut = report_warnings({"sets": {}, "tasks": {"copa": sides}})
    assert noise.endswith("within noise: +3.0 points (-2.0 to +8.0).")
    assert chance.endswith("not clearly above chance at the task copa.")
    assert "7 of 200 examples were cut to fit the base's context" in cut


def test_an_assistant_that_was_asked_nothing_in_the_language_is_said_to_be_unmeasured():
    (warning,) = report_warnings({"sets": {}, "assistant": {"scores": {"instructions": {"result": {}}}}})
    assert "whether it can answer was not measured" in warning


def generation(**changes):
    speeds = {"characters_per_second": None, "tokens_per_second": 20, "device": "CPU", "precision": "fp32"}
    return {"continuations": 8, "in_script": 0.5, "valid_utf8": 0.5, "samples": [], **speeds, **changes}


def test_only_a_fault_in_most_of_the_results_samples_is_warned_of():
    sides = {"base": generation(valid_utf8=0), "result": generation(in_script=0.25)}
    (warning,) = report_warnings({"sets": {}, "generation": sides})
    assert warning.startswith("75% of the result's continuations do not stay in the script.")


def test_a_samples_control_characters_do_not_reach_the_terminal(capsys):
    samples = [{"prompt": "Rain", "continuation": "\x1b[2Jcame\nearly\x9b"}]
    print_report({"sets": {}, "generation": {"result": generation(samples=samples)}})
    assert capsys.readouterr().out.endswith("Rain …\n  result: … [2Jcame early \n")
