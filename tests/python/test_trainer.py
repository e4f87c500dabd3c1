"""The trainer on NumPy arrays, which needs no PyTorch."""

import contextlib
import io
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
import warnings
from pathlib import Path

import numpy as np

import ampc
from ampc.native import locate

SOURCE = """
const batch = 4
input x : f32[batch, 3]
input label : i32[batch]

forward {
  output logits = linear@fc(dropout(x, 0.2), 2)
  loss = cross_entropy(logits, label)
  metric accuracy = argmax(logits) == label
}

optimizer (p, g, lr) {
  return adam(p, g, lr)
}

train {
  precision = f32
  accumulate = 2
  lr = 0.05
}
"""
X = np.random.default_rng(0).normal(size=(18, 3))
ORDER = range(18)
WHOLE = {"x": X, "label": (X[:, 0] > 0).astype(np.int64), "path": np.array(["unused"] * 18)}
STEP = ampc.Step(SOURCE, {"fc.weight": np.eye(2, 3, dtype="f4"), "fc.bias": np.zeros(2, "f4")})


def batches(order=ORDER, size=4):
    for start in range(0, len(order), size):
        yield {name: rows[order[start : start + size]] for name, rows in WHOLE.items()}


def shuffled():
    return batches(np.random.permutation(18))


def start(step=STEP, **options):
    return ampc.Trainer(step, **{"device": "cpu", "threads": 1} | options)


def fit(data, trainer=None, **options):
    """Returns the trained weights too."""
    trainer = trainer or start()
    history = trainer.fit(data, progress=False, **options)
    return history, trainer.read("fc.weight").tolist()


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.save = self.folder / "run.safetensors"
        self.messages = self.enterContext(contextlib.redirect_stderr(io.StringIO()))


class Opening(Case):
    def test_a_checkpoint_holds_frozen_weights_that_are_no_longer_their_files(self):
        frozen = {"defines": {"trainable": ["*.bias"]}}
        file = self.folder / "weights.safetensors"
        for change, is_named in (
            (lambda trainer: None, True),
            (lambda trainer: file.unlink(), False),
            (lambda trainer: STEP.save(self.folder), False),
            (lambda trainer: trainer.write("fc.weight", np.ones((2, 3), "f4")), False),
        ):
            STEP.save(self.folder)
            trainer, other = start(self.folder, **frozen), start(**frozen)
            change(trainer)
            trainer.save(self.save)
            self.assertEqual(b"ampc.frozen" in self.save.read_bytes(), is_named)
            other.write("fc.weight", np.zeros((2, 3), "f4"))
            other.resume(self.save)
            self.assertEqual(other.read("fc.weight").tolist(), trainer.read("fc.weight").tolist())

    def test_every_form_of_a_step_trains_alike(self):
        STEP.save(self.folder)
        weights = self.folder / "weights.safetensors"
        command = [sys.executable, "-m", "ampc", self.folder / "model.ir", "--target", "cpu"]
        subprocess.run([*command, "-o", self.folder / "step.bin"], check=True)
        forms = [start(self.folder / name, weights=weights) for name in ("model.ir", "step.bin")]
        losses = {
            t.train_window(next(batches())).loss for t in (start(), start(self.folder), *forms)
        }
        self.assertEqual(len(losses), 1)

    def test_errors_come_from_c(self):
        with self.assertRaisesRegex(ampc.Error, "model.ir:1"):
            start(ampc.Step("forward { loss = unknown }"))

    def test_another_optimizer_starts_afresh(self):
        state = {"ampc.optimizer.fc.bias.momentum_buffer": np.ones(2, "f4")}
        # assertWarns would load every lazy module of transformers.
        with warnings.catch_warnings(record=True, action="always") as caught:
            trainer = start(ampc.Step(SOURCE, STEP.weights, state, updates=7))
        self.assertIn("starts afresh", str(caught[0].message))
        self.assertEqual(trainer.train_window(next(batches())).step, 1)

    def test_a_closed_trainer_refuses(self):
        with start() as trainer:
            pass
        self.assertRaisesRegex(ValueError, "closed", trainer.read, "fc.bias")

    def test_bf16_is_rounded_to_nearest_even(self):
        step = ampc.Step("const batch = 3\ninput x : bf16[batch]\nforward { output y = x }")
        values = np.array([1 + 2**-8, 1 + 3 * 2**-8, np.nan])
        np.testing.assert_equal(start(step).predict({"x": values})["y"], [1, 1 + 2**-6, np.nan])


class Fitting(Case):
    def test_a_loader_trains_as_the_same_rows_in_memory_do(self):
        expected, weights = fit(WHOLE, epochs=2, shuffle=False, val=WHOLE)
        self.assertEqual([report.epoch for report in expected.windows], [1, 1, 1, 2, 2, 2])
        for loader in (list(batches()), batches):
            self.assertEqual(fit(loader, epochs=2, val=loader), (expected, weights))
        self.assertEqual(fit(batches())[0].windows, expected.windows[:3])
        self.assertEqual(fit(batches, windows=6)[1], weights)

    def test_evaluation_and_outputs(self):
        trainer = start()
        result = trainer.evaluate(batches())
        logits = X[:, :2]
        losses = np.log(np.exp(logits).sum(1)) - logits[range(18), WHOLE["label"]]
        self.assertEqual(result.rows, 18)
        self.assertAlmostEqual(result.loss, losses.mean(), 6)
        self.assertAlmostEqual(result.metrics["accuracy"], (losses < np.log(2)).mean())
        np.testing.assert_allclose(trainer.predict({"x": X[:3]})["logits"], logits[:3], 1e-6)

    def test_total_steps_come_from_the_length(self):
        trainer = start(defines={"lr": "1.0 / total_steps"})
        self.assertRaisesRegex(ampc.Error, "no length", fit, batches, trainer)
        self.assertAlmostEqual(fit(list(batches()), trainer, epochs=2)[0].windows[0].lr, 1 / 6)

    def test_progress_is_shown(self):
        start().fit(list(batches()), 2, val=batches)
        self.assertRegex(self.messages.getvalue(), "(?s)validation after window 3.*6/6")

    def test_a_short_batch_is_dropped_where_it_has_to_be(self):
        history, _ = fit(batches, drop_last=True, val=batches)
        self.assertEqual([len(history.windows), history.validations[0].window], [2, 2])
        self.assertIn("dropping the short last", self.messages.getvalue())
        self.assertRaisesRegex(ampc.Error, "3 rows", fit, batches(size=3), drop_last=True)

    def test_bad_batches(self):
        good, trainer = next(batches()), start()
        bad = {
            r"shape \[4, 2\], but .* \[4, 3\]": good | {"x": X[:4, :2]},
            "differ in their rows": good | {"x": X[:3]},
            "5 rows": next(batches(size=5)),
            "lacks the input `label`": {"x": X[:4]},
            "cannot hold the value 4294967296": good | {"label": np.full(4, 2**32)},
            "cannot hold the value 0.5": good | {"label": np.full(4, 0.5)},
            "must be a dict": (X[:4], good["label"]),
            "out of range|outside": good | {"label": np.full(4, 2)},
        }
        for message, batch in bad.items():
            self.assertRaisesRegex(Exception, message, fit, [good, batch], trainer)
        self.assertRaisesRegex(ValueError, "one pass", fit, batches(), trainer, epochs=2)
        self.assertRaisesRegex(ampc.Error, "no micro-batch", fit, [], trainer)
        self.assertEqual(len(fit(batches, trainer)[0].windows), 3)

    def test_callbacks_stop_read_and_raise(self):
        trainer, seen = start(), []

        def watch(report):
            seen.append(trainer.read("fc.weight").tolist())
            self.assertRaisesRegex(RuntimeError, "running", trainer.close)
            return report.window == 2

        history, weights = fit(batches, trainer, epochs=5, on_window=watch)
        self.assertEqual((history.stopped_early, len(seen), seen[-1]), (True, 2, weights))
        with self.assertRaises(ZeroDivisionError):
            fit(batches, trainer, val=batches, on_validation=lambda _: 1 / 0, save=self.save)
        self.assertTrue(self.save.exists())

    def test_other_threads_run_meanwhile(self):
        trainer, started = start(), threading.Event()
        options = {"windows": 10**6, "on_window": lambda _: started.set() or done.is_set()}
        done = threading.Event()
        thread = threading.Thread(target=fit, args=(WHOLE, trainer), kwargs=options)
        thread.start()
        self.assertTrue(started.wait(60))
        done.set()
        thread.join()


class Resuming(Case):
    def check(self, cause, disturb):
        """`disturb` is called before each batch of the first run, with its number."""

        def loader():
            for batch in shuffled():
                disturb(next(numbers))
                yield batch

        numbers = iter(range(100))
        options = {"epochs": 3, "val": shuffled, "val_every": 2}
        np.random.seed(1)
        expected = fit(shuffled, **options)[1]
        np.random.seed(1)
        with self.assertRaises(cause) as raised:
            fit(loader, save=self.save, overwrite=True, **options)
        self.assertIn("resume=", raised.exception.__notes__[0])
        np.random.seed(2)
        self.assertEqual(fit(shuffled, resume=self.save, **options)[1], expected)

    def test_after_ctrl_c(self):
        for place, presses in ((4, 1), (6, 1), (6, 2), (9, 2), (8, 3)):

            def press(number, place=place, presses=presses):
                for _ in range(presses if number == place else 0):
                    signal.raise_signal(signal.SIGINT)

            with self.subTest(place=place, presses=presses):
                self.check(KeyboardInterrupt, press)
        self.assertIs(signal.getsignal(signal.SIGINT), signal.default_int_handler)

    def test_ctrl_c_ends_an_evaluation_that_runs_no_python(self):
        def press():
            while signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                time.sleep(0.01)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        trainer = start()
        many = {"x": np.zeros((2 * 10**7, 3), "f4"), "label": np.zeros(2 * 10**7, "i4")}
        threading.Thread(target=press, daemon=True).start()
        with self.assertRaises(KeyboardInterrupt) as raised:
            trainer.evaluate(many)
        self.assertEqual(str(raised.exception.__cause__), "interrupted")
        self.assertEqual(trainer.evaluate(WHOLE).rows, 18)

    def test_after_the_loader_fails(self):
        self.check(ZeroDivisionError, lambda number: 1 / (number - 6))

    def test_other_data_is_refused(self):
        fit(list(batches()), save=self.save)
        self.assertRaisesRegex(ampc.Error, "5 micro-b", fit, [*batches()][:2], resume=self.save)
        self.assertRaisesRegex(ampc.Error, "from a loader", fit, WHOLE, resume=self.save)


@unittest.skipUnless(locate("bin", "gpusim").exists(), "needs the simulated GPU")
class DeviceMemory(unittest.TestCase):
    def test_cuda_arrays_train_as_host_arrays_do(self):
        script = Path(__file__).with_name("cuda_arrays.py")
        subprocess.run([locate("bin", "gpusim"), sys.executable, script], check=True)
