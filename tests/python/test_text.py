"""From text to a merged model, held to transformers and peft on small random models."""

import contextlib
import io
import json
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from safetensors.numpy import load_file
from small_tokenizer import MARKED, WORDS, make_tokenizer

from ampc.native import locate
from ampc.text import command

MODELS = Path(__file__).parents[2] / "models"
# As Llama 2's has, no prompt for the assistant.
BRACKETED = (
    "{% for m in messages %}{% if m.role == 'user' %}<s> user {{ m.content }} <turn>"
    "{% else %} {{ m.content | trim }} <end>{% endif %}{% endfor %}"
)
# As Qwen3's does, it writes the last turn in another way than earlier ones.
THINKING = MARKED.replace(
    "{{ m.content }}", "{% if loop.last and m.role != 'user' %}think {% endif %}{{ m.content }}"
)
UNENDED = "{% for m in messages %}{{ m.role }} {{ m.content }}\n{% endfor %}"


def chat(*turns):
    roles = ["user", "assistant"] * len(turns)
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, turns, strict=False)]}


def random_chats(count, seed=0):
    draw = random.Random(seed)

    def words():
        return " ".join(draw.choices(WORDS[:40], k=1 + int(draw.expovariate(1 / 3))))

    return [chat(*(words() for _ in range(draw.choice([2, 2, 4])))) for _ in range(count)]


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(contextlib.chdir(self.folder))
        self.tokenizer = make_tokenizer()
        self.tokenizer.save_pretrained("model")

    def tokenize(self, content, *flags, name="in.jsonl", status=0):
        """Gives what it printed."""
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            given = command.main(["model", name, "-o", "rows", "--time", "32", *flags])
        self.assertEqual(given, status, printed.getvalue())
        return printed.getvalue()

    def examples(self):
        """Each as text, with a star after the tokens that count."""
        rows, found = load_file("rows"), []
        for tokens, labels, segments in zip(
            rows["tokens"], rows["labels"], rows["segments"], strict=True
        ):
            self.assertTrue(((labels == tokens) | (labels == -100)).all())
            self.assertTrue((labels[segments == 0] == -100).all())
            words = np.array(self.tokenizer.convert_ids_to_tokens(tokens.tolist()), object)
            words += np.where(labels == -100, "", "*")
            found += [" ".join(words[segments == i + 1]) for i in range(segments.max())]
        return found


class Tokenize(Case):
    def test_only_the_assistant_counts_under_any_template(self):
        turns = "<s> <turn> user w1 <end> <turn> assistant w2* w1* <end>* <turn> user w2 <end> "
        for template, expected in {
            MARKED: turns + "<turn> assistant w3* <end>*",
            THINKING: turns + "<turn> assistant think* w3* <end>*",
            BRACKETED: "<s> user w1 <turn> w2* w1* <end>* <s> user w2 <turn> w3* <end>*",
            UNENDED: "user w1 assistant w2* w1* user w2 assistant w3* <end>*",
        }.items():
            make_tokenizer(template).save_pretrained("model")
            self.tokenize([chat("w1", "w2 w1", "w2", "w3")])
            self.assertEqual(self.examples(), [expected])

    def test_the_other_forms_get_one_start_and_one_end(self):
        asked, answered = chat("w1", "w2", "w3", "w4")["messages"][:3], chat("", "w4")["messages"]
        self.tokenize(
            [
                {"prompt": "w1 w2", "completion": " w3"},
                {"prompt": "<s> w1", "completion": " w3 <end>"},
                {"text": "<s> w4 w5"},
                {"prompt": asked, "completion": answered[1:]},
            ],
            "--time=64",
        )
        *short, long = self.examples()
        self.assertEqual(short, ["<s> w1 w2 w3* <end>*", "<s> w1 w3* <end>*", "<s> w4* w5* <end>*"])
        self.assertEqual([word for word in long.split() if "*" in word], ["w4*", "<end>*"])

    def test_a_long_text_has_each_token_predicted_once(self):
        words = random.Random(0).choices(WORDS[:40], k=150000)
        self.assertIn("1 texts go on", self.tokenize(" ".join(words), "--time=999", name="in.txt"))
        counted = [word[:-1] for word in " ".join(self.examples()).split() if "*" in word]
        self.assertEqual(counted, [*words, "<end>"])

    def test_packing_keeps_every_example_and_fills_its_rows(self):
        chats = random_chats(400)
        self.tokenize(chats, "--time=128")
        self.assertGreater((load_file("rows")["segments"] > 0).mean(), 0.95)
        self.assertCountEqual(
            [example.replace("*", "").split() for example in self.examples()],
            [
                self.tokenizer.tokenize(
                    self.tokenizer.apply_chat_template(each["messages"], tokenize=False)
                )
                for each in chats
            ],
        )

    def test_it_counts_what_was_cut_and_left_out(self):
        printed = self.tokenize([chat("w1", "w2 " * 40), chat("w1 " * 40, "w2"), chat("w1")])
        self.assertRegex(printed, r"examples +3\ncut +2 .*\n.*\nleft out +2 ")

    def test_a_file_as_people_save_it(self):
        self.tokenize([chat("w1", "w2")] * 2)
        clean = Path("rows").read_bytes()
        line = json.dumps(chat("w1", "w2") | {"text": None, "id": 7})
        line = line.replace("messages", "Messages").replace('"user"', '"User"')
        self.tokenize(f"\ufeff\r\n{line}\r\n\r\n{line}", name="IN.TXT")
        self.assertEqual(Path("rows").read_bytes(), clean)

    def test_a_bad_line_is_named_and_the_old_file_stays(self):
        good = json.dumps(chat("w1", "w2")).encode() + b"\n\n"
        self.tokenize(good)
        before = Path("rows").read_bytes()
        for line, words in {
            b'{"messages": [': "not JSON",
            b"[1]": "must be a JSON object",
            b'{"question": "w1"}': "it needs `messages`.*question",
            b'{"messages": [{"from": "gpt", "value": "w1"}]}': "`role`.*from",
            b'{"messages": [{"role": "user", "content": 1}]}': "`content` must be",
            b'{"text": "\xff"}': "not UTF-8",
            b'{"text": "\\ud800"}': "surrogate",
            json.dumps(chat(*["w1"] * 2001)).encode(): "limit of 2000 messages",
            b'{"messages": [{"role": "assistant", "tool_calls": [1]}]}': "out the tool_calls",
            b"[" * 100000: "nested too deeply",
            b" " * (17 << 20) + b"{}": "limit of 16 MiB",
        }.items():
            self.assertRegex(self.tokenize(good + line, status=1), f"in.jsonl, line 3: .*{words}")
        self.assertIn("none of the 1 examples", self.tokenize([chat("w1")], status=1))
        self.assertIn("is a table", self.tokenize("prompt,completion", name="in.CSV", status=1))
        self.assertEqual(Path("rows").read_bytes(), before)
        self.assertCountEqual(
            [p.name for p in self.folder.iterdir()], ["model", "in.jsonl", "in.CSV", "rows"]
        )


class FineTune(Case):
    def ampc(self, *words, status=0):
        done = subprocess.run(
            [locate("bin", "ampc"), *map(str, words)], capture_output=True, text=True
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout + done.stderr

    def loss_of(self, model):
        """Each example by itself."""
        total, count = 0, 0
        for example in self.examples():
            words = example.split()
            ids = torch.tensor(
                [self.tokenizer.convert_tokens_to_ids([w.strip("*") for w in words])]
            )
            labels = ids.masked_fill(torch.tensor(["*" not in word for word in words]), -100)
            total = total + model(input_ids=ids, labels=labels).loss * example.count("*")
            count += example.count("*")
        return total / count

    def check(self, source, config):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        model.save_pretrained("model")
        self.tokenize(random_chats(12), "--time=48")
        rows = len(load_file("rows")["tokens"])
        self.assertLess(rows, 8)
        run = ["--weights", "model", "--data", "rows", "--device", "cpu", "-Dprecision=f32"]

        # Plain SGD shows the gradient.
        Path("sgd.ir").write_text(
            f'import "models/{source}"\noptimizer (p, g, lr) {{ return p - g }}\n'
        )
        whole = ["-Dlora=false", "-Dclip=none", f"-Daccumulate={rows}", "--export", "stepped"]
        self.ampc("train", "sgd.ir", *run, *whole, "--log", "log")
        loss = self.loss_of(model)
        loss.backward()
        self.assertAlmostEqual(json.loads(Path("log").read_text())["loss"], loss.item(), 5)
        stepped = load_file("stepped")
        for name, weight in model.named_parameters():
            gradient = weight.detach() - torch.from_numpy(stepped[name])
            torch.testing.assert_close(gradient, weight.grad, rtol=1e-3, atol=2e-6, msg=name)

        lora = ["-Dlora=true", "-Daccumulate=1", "-Dpeak_lr=0.05", "-Dwarmup=1", "--epochs", 3]
        outputs = ["--save", "run", "--export-adapter", "tuned", "--val", "rows", "--log", "lora"]
        self.ampc("train", MODELS / source, *run, *lora, *outputs)
        tuned = json.loads(Path("lora").read_text().splitlines()[-1])["loss"]
        self.assertLess(tuned, loss.item() - 0.01)
        self.ampc("export", "run", "--adapter", "later")
        self.ampc("export", "run", "--merge", "-o", "merged")
        merged, report = transformers.AutoModelForCausalLM.from_pretrained(
            "merged", output_loading_info=True
        )
        self.assertFalse(any(report.values()), report)
        self.assertEqual(transformers.AutoTokenizer.from_pretrained("merged").chat_template, MARKED)
        adapted = map(peft.AutoPeftModelForCausalLM.from_pretrained, ["tuned", "later"])
        for other in [merged, *adapted]:
            self.assertAlmostEqual(self.loss_of(other.eval()).item(), tuned, 4)

    def test_llama(self):
        config = transformers.LlamaConfig(
            vocab_size=48,
            hidden_size=16,
            intermediate_size=24,
            num_hidden_layers=1,
            num_attention_heads=2,
            num_key_value_heads=1,
            initializer_range=0.3,
            tie_word_embeddings=True,
        )
        self.check("llama.ir", config)
        unpacked = ["eval", MODELS / "llama.ir", "--weights", "model", "--data", "rows"]
        self.assertIn("would see each other", self.ampc(*unpacked, "-Dpacked=false", status=1))

    def test_gpt2(self):
        drops = dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], 0.0)
        sizes = {"n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": 48}
        ends = {"bos_token_id": 1, "eos_token_id": 0, "initializer_range": 0.3}
        self.check("gpt2.ir", transformers.GPT2Config(vocab_size=48, **sizes, **drops, **ends))
