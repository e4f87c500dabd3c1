"""from_torch on small models. Its own check compares their loss and gradients with PyTorch's."""

import copy
import itertools
import random
import unittest
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import ampc
from ampc import ConversionError

Batch = dict[str, torch.Tensor]


def classify(model: nn.Module, batch: Batch) -> Any:
    return F.cross_entropy(model(batch["x"]), batch["y"])


def rows(count: int, *shape: int) -> Batch:
    return {"x": torch.randn(count, *shape or [4]), "y": torch.randint(3, (count,))}


def convert(model: nn.Module, example: Batch, loss: Any = classify, **options: Any) -> ampc.Step:
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=1.0)
    return ampc.from_torch(model, example, loss, optimizer, precision="f32", **options)


def start(step: ampc.Step, **defines: object) -> ampc.Trainer:
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return ampc.Trainer(step, defines=defines, device="cpu", threads=1)


class Custom(nn.Module):
    """Two dense layers and a buffer, with the given forward."""

    def __init__(self, forward: Callable[[Any, torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.first, self.head, self.run = nn.Linear(4, 4), nn.Linear(4, 3), forward
        self.register_buffer("average", torch.ones(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.run(self, x)


class Apply(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> Any:
        return self.function(x)


def around(*functions: Callable[[torch.Tensor], Any]) -> nn.Module:
    return nn.Sequential(nn.Linear(4, 4), *map(Apply, functions), nn.Linear(4, 3))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2)
        self.relu, self.drop = nn.ReLU(inplace=True), nn.Dropout(0.5)

    def forward(self, x: torch.Tensor) -> Any:
        y = self.drop(self.norm(self.conv(x)))
        y += x
        return self.relu(y)


class Seeded(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)


class TestSource(Seeded):
    def test_tf32_is_allowed_where_pytorchs_matmuls_allow_it(self) -> None:
        model, example, matmul = nn.Linear(4, 3), rows(2), torch.backends.cuda.matmul
        self.assertNotIn("tf32", convert(model, example, check=False).source)
        self.addCleanup(torch.set_float32_matmul_precision, "highest")
        for allow in (
            lambda: torch.set_float32_matmul_precision("high"),
            lambda: setattr(matmul, "allow_tf32", True),
            lambda: setattr(matmul, "fp32_precision", "tf32"),
        ):
            torch.set_float32_matmul_precision("highest")
            allow()
            step = convert(model, example)
            self.assertIn("allow_tf32 = true", step.source)
        start(step).close()

    def test_repeated_modules_share_a_function_and_nothing_of_the_users_changes(self) -> None:
        model = nn.Sequential(Block(), Block(), Block(), nn.Flatten(), nn.Linear(18, 3))
        model[2].eval()
        example, before = rows(4, 2, 3, 3), copy.deepcopy(model.state_dict())
        seed = torch.get_rng_state()
        step = convert(model, example)
        self.assertEqual(step.source.count("fn Block"), 2)
        self.assertIn("Block@1(", step.source)
        self.assertIn("conv2d@conv(x, 2, 3, padding=1, bias=false)", step.source)
        self.assertIn("frozen=true", step.source)
        self.assertIn("dropout(", step.source)
        self.assertNotIn("if training", step.source)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        self.assertTrue(torch.equal(seed, torch.get_rng_state()))
        self.assertEqual([model.training, model[2].training], [True, False])
        self.assertTrue(all(p.grad is None for p in model.parameters()))
        with start(step, batch=6) as trainer:
            self.assertEqual(trainer.train_window(rows(5, 2, 3, 3)).outcome, "applied")

    def test_hooks_that_a_first_run_adds_are_not_doubled(self) -> None:
        """As those are with which transformers collects hidden states."""

        def forward(self: Any, x: torch.Tensor) -> Any:
            if not hasattr(self, "is_hooked"):
                self.is_hooked = True
                for layer in (self.first, self.head):
                    layer.register_forward_hook(lambda *call: self.notes["seen"].append(call[2]))
            self.notes["seen"].clear()
            self.head(self.first(x))
            return self.notes["seen"][1]

        model, example = Custom(forward), rows(2)
        model.notes = {"seen": []}
        expected = classify(nn.Sequential(model.first, model.head), example).item()
        with start(convert(model, example)) as trainer:
            self.assertAlmostEqual(trainer.train_window(example).loss, expected, places=5)
        self.assertEqual((model.notes, model.first._forward_hooks), ({"seen": []}, {}))
        self.assertAlmostEqual(classify(model, example).item(), expected)

    def test_tied_frozen_and_padded_parameters(self) -> None:
        table, middle = nn.Embedding(3, 4, padding_idx=0), nn.Linear(4, 4).requires_grad_(False)
        model = nn.Sequential(table, middle, nn.Linear(4, 3, bias=False))
        model[2].weight = table.weight
        example = {"x": torch.tensor([0, 1, 2, 0]), "y": torch.tensor([1, 2, 0, 1])}
        with start(convert(model, example)) as trainer:
            trained = {name: tensor.is_trained for name, tensor in trainer.tensors.items()}
        self.assertEqual(trained, {"0.weight": True, "1.weight": False, "1.bias": False})

    def test_buffers_views_and_no_grad(self) -> None:
        def forward(self: Any, x: torch.Tensor) -> Any:
            h, old = self.first(x), self.average.clone()
            with torch.no_grad():
                scale = self.first(x * 2).sigmoid()
                self.average.mul_(0.9).add_(self.first.bias, alpha=0.1)
            view = h[:, 1:]
            h[:, :2] *= scale[:, 2:]
            h.t()[3] = 0.5
            return self.head(h * old + view.sum(1, keepdim=True).detach() + self.average)

        self.assertIn("average <- ", convert(Custom(forward), rows(3)).source)

    def test_a_buffer_that_is_assigned_and_autocast(self) -> None:
        @torch.autocast("cpu", torch.bfloat16)
        def forward(self: Any, x: torch.Tensor) -> Any:
            self.average = 0.999 * self.average + 0.001 * x.mean(0)
            return self.head(x - self.average)

        self.assertIn("average <- ", convert(Custom(forward), rows(2)).source)

    def test_writes_through_data(self) -> None:
        def forward(self: Any, x: torch.Tensor) -> Any:
            h = self.first(x)
            self.average.data.mul_(0.5)
            self.average.data = self.average.data + h.data.mean(0)
            h.data = h.data.sign()
            return self.head(h - self.average)

        self.assert_trains_alike(Custom(forward))

    def test_a_hidden_state_in_a_buffer_and_a_table_in_python(self) -> None:
        def forward(self: Any, x: torch.Tensor) -> Any:
            if not hasattr(self, "table"):
                self.table = torch.arange(4).to(x).sin()
            h = torch.tanh(self.first(x) + self.hidden * self.table)
            self.hidden = h.detach()
            return self.head(h)

        model = Custom(forward)
        model.register_buffer("hidden", torch.zeros(3, 4))
        self.assert_trains_alike(model)

    def assert_trains_alike(self, model: nn.Module) -> None:
        batches = [rows(3) for _ in range(3)]
        optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
        with start(convert(model, batches[0])) as trainer:
            for batch in batches:
                optimizer.zero_grad()
                (loss := classify(model, batch)).backward()
                optimizer.step()
                self.assertAlmostEqual(trainer.train_window(batch).loss, loss.item(), places=4)

    def test_stochastic_depth_is_off_in_evaluation(self) -> None:
        def forward(self: Any, x: torch.Tensor) -> Any:
            h = self.first(x)
            if self.training:
                h = h * h.new_empty(h.shape[0], 1).bernoulli_(0.5).div_(0.5)
            return self.head(x + h)

        def loss(model: nn.Module, batch: Batch) -> Any:
            logits = model(batch["x"])
            return {"loss": F.cross_entropy(logits, batch["y"]), "logits": logits}

        model, example = Custom(forward), rows(8)
        with start(convert(model, example, loss)) as trainer:
            logits = torch.from_numpy(trainer.predict(example)["logits"])
            noisy = trainer.train_window(example).loss
        torch.testing.assert_close(logits, model.eval()(example["x"]))
        self.assertNotAlmostEqual(noisy, classify(model, example).item(), 3)

    def test_gumbel_noise_and_a_permutation(self) -> None:
        chances = torch.tensor([0.1, 0.2, 0.3, 0.4])

        def loss(model: nn.Module, batch: Batch) -> Any:
            x, order = batch["x"], torch.randperm(len(batch["x"]))
            picks = F.gumbel_softmax(chances.log().expand_as(x), hard=True)
            mixed = model(x * picks + x[order]).square().mean()
            moved = (order != torch.arange(len(x))).float().mean()
            return {"loss": mixed, "last": picks[:, 3].mean(), "moved": moved, "all": order.sum()}

        with start(convert(nn.Linear(4, 3), rows(3), loss), batch=2000) as trainer:
            metrics = trainer.train_window(rows(2000)).metrics
        self.assertAlmostEqual(metrics["last"], 0.4, delta=0.04)
        self.assertGreater(metrics["moved"], 0.99)
        self.assertEqual(metrics["all"], sum(range(2000)))

    def test_checkpoints_become_recompute(self) -> None:
        for reentrant in (False, True):
            model = Custom(
                lambda m, x, r=reentrant: m.head(checkpoint(m.first, x, use_reentrant=r))
            )  # type: ignore[misc]
            step = convert(model, rows(2))
            self.assertIn('recompute = ["first"]', step.source)
            start(step).close()

    def test_recurrent_layers_and_a_norm_without_weights(self) -> None:
        model = nn.Sequential(
            nn.BatchNorm1d(3, affine=False),
            nn.GRU(4, 4, 2, batch_first=True, dropout=0.5, bidirectional=True),
            Apply(lambda pair: pair[0][:, -1]),
            nn.Linear(8, 3),
        )
        self.assertIn("1.weight_hh_l1_reverse", convert(model, rows(2, 3, 4)).weights)

    def test_a_running_mean_may_be_all_rounding(self) -> None:
        model = nn.Sequential(
            *(nn.BatchNorm2d(3), nn.Conv2d(3, 3, 1, bias=False), nn.BatchNorm2d(3)),
            Apply(lambda x: x[:, :, 0, 0]),
        )
        example = rows(2, 3, 16, 16)
        example["x"][:, :, 8, 8] = 100  # Far from the mean, where ampc measures from.
        self.assertIn("2.running_mean", convert(model, example).weights)
        nn.init.constant_(model[0].bias.requires_grad_(False), 1e-4)  # Or nearly all.
        self.assertIn("2.running_mean", convert(model, example).weights)

    def test_a_wide_max_pool_picks_the_first_of_equal_elements(self) -> None:
        model = Custom(lambda self, x: x + F.max_pool2d(self.table, 5, 1, 2).flatten(1)[:, ::23])
        model.table = nn.Parameter(torch.randint(4, (1, 1, 9, 9)) // 3.0)
        self.assert_trains_alike(model)

    def test_recurrent_layers_are_loops_that_keep_their_dropout(self) -> None:
        options: Any = {"num_layers": 2, "dropout": 0.25, "batch_first": True}
        for layer in (
            nn.LSTM(4, 5, proj_size=3, **options),
            nn.RNN(4, 3, nonlinearity="relu", bias=False, **options),
        ):
            last = Apply(lambda pair: pair[0][:, 1, -3:] + tree_leaves(pair)[-1][-1, :, :3])
            source = convert(nn.Sequential(layer, last), rows(2, 3, 4)).source
            self.assertEqual(source.count("for t in"), 1)
            self.assertRegex(source, r"dropout\(.*, 0.25\)")

    def test_names_stay_text(self) -> None:
        name = 'a "b" {c}\n* é'
        model = nn.Sequential()
        model.add_module(name, nn.Linear(4, 4))
        model.add_module("last", nn.Linear(4, 3).requires_grad_(False))
        step = convert(model, rows(1))
        with start(step) as trainer:
            trained = {step.torch_names[k] for k, v in trainer.tensors.items() if v.is_trained}
        self.assertEqual(trained, {f"{name}.weight", f"{name}.bias"})


class TestRefusals(Seeded):
    def test_all_problems_are_listed_with_module_and_line(self) -> None:
        model = around(
            lambda x: x * torch.linalg.eigvalsh(x[:, :, None] * x[:, None]),
            lambda x: x if x.sum() > 0 else -x,
            lambda x: x + x[x > 0].sum(),
        )
        with self.assertRaises(ConversionError) as caught:
            convert(model, rows(2))
        for words in ("eigvalsh", "in 1 (Apply)", "in 2 (Apply)", "in 3 (Apply)", "x.sum() > 0"):
            self.assertIn(words, str(caught.exception))

    def test_a_wrong_gradient_names_its_module(self) -> None:
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
                return x * 1

            @staticmethod
            def backward(context: Any, *gradients: Any) -> Any:
                return -gradients[0]

        with self.assertRaisesRegex(ConversionError, r"first module that differs is 0 \(Linear\)"):
            convert(around(Reverse.apply), rows(2))

    def test_hooks_that_the_example_does_not_set_off(self) -> None:
        def clipped(x: torch.Tensor) -> torch.Tensor:
            if x.requires_grad:
                x.register_hook(lambda g: g.clamp(-100, 100))
            return x

        with self.assertRaisesRegex(ConversionError, "gradient of 0.* hook"):
            convert(around(clipped), rows(2))
        model = nn.Linear(4, 3)
        model.bias.register_post_accumulate_grad_hook(lambda p: None)
        with self.assertRaisesRegex(ConversionError, "bias has a hook"):
            convert(model, rows(2))

    def test_a_wrong_value_names_its_module(self) -> None:
        model = around(torch.tanh, lambda x: x * (2 if torch.compiler.is_exporting() else 3))
        with self.assertRaisesRegex(ConversionError, r"first module that differs is 2 \(Apply\)"):
            convert(model, rows(2))

    def test_pythons_random_numbers(self) -> None:
        with self.assertRaisesRegex(ConversionError, "Python's or NumPy's random"):
            convert(around(lambda x: x * random.random()), rows(2))
        with self.assertRaisesRegex(ConversionError, "manual_seed"):
            convert(around(lambda x: torch.manual_seed(0) and x * torch.rand(4)), rows(2))

    def test_a_counter_in_python(self) -> None:
        def forward(self: Any, x: torch.Tensor) -> Any:
            self.calls = getattr(self, "calls", 0) + 1
            return self.head(x) * min(self.calls / 100, 1)

        with self.assertRaisesRegex(ConversionError, "Python number calls"):
            convert(Custom(forward), rows(2))

    def test_what_python_carries_to_the_next_forward(self) -> None:
        def hidden(self: Any, x: torch.Tensor) -> Any:
            h = self.first(x) + getattr(self, "hidden", 0)
            self.hidden = h.detach()
            return self.head(h)

        def queue(self: Any, x: torch.Tensor) -> Any:
            self.seen = [*getattr(self, "seen", []), x.mean(0)]
            return self.head(x * torch.stack(self.seen).mean(0))

        def first_batch(self: Any, x: torch.Tensor) -> Any:
            self.scale = getattr(self, "scale", x.abs().mean(0))
            return self.head(x / self.scale)

        calls = itertools.count(1)

        def warm_up(self: Any, x: torch.Tensor) -> Any:
            return self.head(x * (next(calls) / 100))

        for forward, count in itertools.product([hidden, queue, first_batch, warm_up], [1, 3]):
            with self.subTest(forward.__name__, count=count):
                with self.assertRaisesRegex(ConversionError, r"head \(Linear\) .* forward before"):
                    convert(Custom(forward), rows(count))

    def test_a_hash_that_outgrows_32_bits_after_the_example(self) -> None:
        model = nn.Sequential(Apply(lambda x: x * 1000003 % 7), nn.Embedding(7, 3))
        small = {"x": torch.tensor([0, 2147]), "y": torch.tensor([1, 2])}
        with start(convert(model, small)) as trainer:
            expected = classify(model, small).item()
            self.assertAlmostEqual(trainer.train_window(small).loss, expected, places=5)
            with self.assertRaisesRegex(ampc.Error, "out of range"):
                trainer.train_window({**small, "x": torch.tensor([0, 2148])})

    def test_a_generator_and_an_idle_batch_norm(self) -> None:
        generator = torch.Generator()
        with self.assertRaisesRegex(ConversionError, "a Generator"):
            convert(around(lambda x: x * torch.rand(4, generator=generator)), rows(2))
        model = Custom(lambda self, x: (self.norm(x), self.head(x))[1])
        model.norm = nn.BatchNorm1d(4)
        with self.assertRaisesRegex(ConversionError, "norm.running_.* no result depends on"):
            convert(model, rows(2))


def tokens(count: int) -> Batch:
    y = torch.randint(3, (count, 5))
    mask = torch.rand(count, 5) < torch.linspace(0.3, 1, count)[:, None]
    return {"x": torch.randn(count, 5, 4), "y": y, "some": y.where(mask, -100), "mask": mask}


def by_token(z: torch.Tensor, y: torch.Tensor, **options: Any) -> torch.Tensor:
    return F.cross_entropy(z.flatten(0, 1), y.flatten(), **options)


WEIGHTS = torch.tensor([0.2, 1.0, 3.0])
Loss = Callable[[torch.Tensor, Batch], torch.Tensor]
MEANS: dict[str, Loss] = {
    "ignored": lambda z, b: by_token(z, b["some"], label_smoothing=0.1),
    "weighted": lambda z, b: F.cross_entropy(z.transpose(1, 2), b["some"], WEIGHTS),
    "masked": lambda z, b: (z * z * b["mask"][..., None]).sum() / b["mask"].sum().clamp(min=1),
    "by rows": lambda z, b: by_token(z, b["some"], reduction="sum") / len(z),
    "terms": lambda z, b: by_token(z, b["y"]) + 0.1 * z[:, 0].abs().mean(0).sum() - 1,
    "detached": lambda z, b: (z * z).mean() - z.mean().detach(),
    "same labels": lambda z, b: by_token(z, b["some"]) + by_token(z * z, b["some"]) / 2,
}
NO_MEANS: dict[str, Loss] = {
    "sum": lambda z, b: (z * z).sum(),
    "root": lambda z, b: (z * z).mean().sqrt(),
    "two counts": lambda z, b: by_token(z, b["some"]) + (z * z).sum() / z.shape[0],
}


class TestWindow(Seeded):
    def assert_one_big_batch(self, loss: Loss, sizes: list[int], **options: Any) -> None:
        def loss_fn(model: nn.Module, batch: Batch) -> Any:
            z = model(batch["x"])
            hits = (z.argmax(-1) == batch["y"]).float().mean()
            return {"loss": loss(z, batch) + model.bias.square().sum(), "top-1": hits}  # type: ignore[operator]

        model, whole = nn.Linear(4, 3), tokens(sum(sizes))
        step = convert(model, tokens(3), loss_fn, accumulate=len(sizes), **options)
        parts = zip(*(tensor.split(sizes) for tensor in whole.values()), strict=True)
        with start(step) as trainer:
            report = trainer.train_window([dict(zip(whole, part, strict=True)) for part in parts])
            gradient = model.weight - torch.from_numpy(trainer.read("weight"))
        expected = loss_fn(model, whole)
        expected["loss"].backward()
        self.assertAlmostEqual(report.loss / expected["loss"].item(), 1, 5)
        self.assertAlmostEqual(report.metrics["top_1"], expected["top-1"].item(), 5)
        torch.testing.assert_close(gradient, model.weight.grad)

    def test_a_window_is_one_big_batch(self) -> None:
        for name, loss in MEANS.items():
            with self.subTest(name):
                self.assert_one_big_batch(loss, [3, 3, 1], check=False)

    def test_any_other_loss_takes_a_short_micro_batch_but_no_accumulation(self) -> None:
        for name, loss in NO_MEANS.items():
            with self.subTest(name):
                self.assert_one_big_batch(loss, [2], check=False)
                with self.assertRaisesRegex(ConversionError, "mean_over="):
                    self.assert_one_big_batch(loss, [3, 2])

    def test_rows_that_meet_need_mean_over(self) -> None:
        def loss(model: nn.Module, batch: Batch) -> Any:
            z = model(batch["x"])
            return F.cross_entropy(z @ z.T, torch.arange(z.shape[0]))

        model, window = nn.Linear(4, 3), [rows(3), rows(3)]
        with self.assertRaisesRegex(ConversionError, "mean_over="):
            convert(model, window[0], loss, accumulate=2)
        with start(convert(model, window[0], loss, accumulate=2, mean_over="micro_batches")) as run:
            expected = sum(loss(model, batch).item() for batch in window) / 2
            self.assertAlmostEqual(run.train_window(window).loss, expected, 5)
            with self.assertRaises(ampc.Error):
                run.train_window(rows(2))

    def test_mean_over_a_count(self) -> None:
        self.assert_one_big_batch(
            lambda z, b: by_token(z, b["some"]).abs(), [3, 2], mean_over=lambda b: b["mask"].sum()
        )
