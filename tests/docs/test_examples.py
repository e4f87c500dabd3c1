"""Does what the README, the guides and the pages on the compiler tell a reader to do.

Usage: test_examples.py BUILD_FOLDER

A block whose first line is a comment with a file's name is saved under that name. An `sh` block is
run. So are the `$` commands of a `console` block, and the lines that follow one are its output.
"""

import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
import zlib
from pathlib import Path
from xml.etree import ElementTree

from pages import ROOT, blocks, broken_links

BUILD = Path(sys.argv.pop(1)).resolve()
ENVIRONMENT = {
    "CFLAGS": "-Wall -Wextra -Werror",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)

# What an output may differ in: times, the last digits of results, and the compiler's numbering.
VARIABLE = r"(?<= in )[\dm.]+s|\d+\.\d+|(?<=[%\[.])\d+|(?<=\b[kt])\d+|(?<=%rs)\d+|(?<=%f)\d+"
ANY_NUMBER = r"(?<= in )[\dm.]+s|\d+(?:\.\d+)?"

# Before the README's Python, and around its C, which leave out the data and the checks.
PYTHON_PROGRAM = """
import torch
import torch.nn.functional as F

model = torch.nn.Linear(784, 10)
optimizer = torch.optim.AdamW(model.parameters())
loader = [{"image": torch.rand(4, 784), "label": torch.arange(4)}] * 4
"""
C_PROGRAM = """
#include <stdio.h>
#include "ampc.h"

static size_t next_rows(float *images, int32_t *labels) {
    static int calls;
    images[0] = (float)calls;
    labels[0] = calls;
    return calls++ < 5 ? 3 : 0;
}

int main(void) {
    static float images[4 * 784];
    static int32_t labels[4];
%s
    fputs(ampc_last_error(), stderr);
    return *ampc_last_error() != 0;
}
"""
# The Python that the package's own tests take, or nothing where it lacks torch.
FIND_PYTHON = 'source scripts/packages.sh; has_torch && realpath -s "$(type -P "$(torch_python)")"'
TORCH_PYTHON = subprocess.run(
    ["bash", "-c", FIND_PYTHON],
    cwd=ROOT,
    stdout=subprocess.PIPE,
    text=True,
).stdout.strip()
# The package comes from the checkout, and loads the libraries of its build/.
WITH_PACKAGE = f"""
export PYTHONPATH={shlex.quote(str(ROOT / "python"))} OMP_NUM_THREADS=1
pip() {{ :; }}
python() {{ {shlex.quote(TORCH_PYTHON)} -B "$@"; }}
"""
needs_torch = unittest.skipUnless(
    TORCH_PYTHON and BUILD == (ROOT / "build").resolve(),
    "it needs torch, and the checkout's build/",
)


def write_pictures(folder):
    """Two classes of grey PNG files, of one pixel each."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">II5B", 1, 1, 8, 0, 0, 0, 0))
    for part in ["train", "val"]:
        for level in [0, 20, 200, 220]:
            path = folder / part / ("dark" if level < 128 else "light") / f"{level}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = chunk(b"IDAT" + zlib.compress(bytes([0, level])))
            path.write_bytes(header + pixels + chunk(b"IEND"))


def as_pattern(shown, variable):
    """`...` stands for the rest of a line, or alone for any lines."""
    lines = re.sub(variable, "\0", shown).splitlines(keepends=True)
    return "".join(
        r"(?:.*\n)*" if line == "...\n" else re.escape(line).replace(r"\.\.\.", ".*")
        for line in lines
    )


def as_shell(block, expected):
    """Each command whose output is shown writes it to a file, which `expected` then names."""
    if block.file_name:
        return f"printf %s {shlex.quote(block.text)} > {block.file_name}\n"
    if block.language == "sh":
        # CI runs the project's own scripts, which take minutes.
        return re.sub(
            r"^scripts/\S+", rf"test -x {shlex.quote(str(ROOT))}/\g<0> #", block.text, flags=re.M
        )
    script = ""
    for command, shown in COMMAND.findall(block.text) if block.language == "console" else []:
        if shown:
            name = f"output.{len(expected)}"
            expected[name] = shown
            must_fail = "! " if "ampc: error:" in shown else ""
            command = f"{must_fail}( {command} ) > {name} 2>&1 || {{ cat {name}; exit 1; }}"
        script += command + "\n"
    return script


def apply_diff(diff, text):
    """Any node's number fits a number in the diff, and stands for it in the lines that it adds."""
    lines = diff.splitlines()
    numbers = []

    def capture(match):
        numbers.append(match[0])
        return r"(%\d+)"

    old = "".join(re.escape(line[1:]) + r"(?:  #.*)?\n" for line in lines if line[0] != "+")
    (found,) = re.finditer("^" + re.sub(r"%\d+", capture, old), text, re.M)
    actual = dict(zip(numbers, found.groups(), strict=True))
    new = "".join(line[1:] + "\n" for line in lines if line[0] != "-")
    new = re.sub(r"%\d+", lambda match: actual[match[0]], new)
    return text[: found.start()] + new + text[found.end() :]


def without_positions(message):
    return re.sub(r"(?<=%)\d+|(?<=\.ir:)\d+", "N", message)


def listing(page, name):
    (text,) = [block.text for block in blocks(ROOT / page) if block.file_name == name]
    return text


class Examples(unittest.TestCase):
    """Each test works in a folder that looks like a built checkout. They share one home folder."""

    maxDiff = None

    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.home = Path(folder.name).resolve()
        cls.prefix = cls.home / ".local"
        install = ["cmake", "--install", BUILD, "--prefix", cls.prefix]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=self.home))
        (self.folder / "build").symlink_to(BUILD)
        (self.folder / "models").symlink_to(ROOT / "models")

    def shell(self, script, status=0):
        path = f"{self.prefix}/bin:{os.environ['PATH']}"
        result = subprocess.run(
            ["bash", "-euc", script],
            cwd=self.folder,
            env=os.environ | ENVIRONMENT | {"HOME": str(self.home), "PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.assertEqual(result.returncode, status, result.stdout)
        return result.stdout

    def follow(self, page, before="", variable=VARIABLE):
        """Returns the outputs that the page shows, as they are now."""
        expected = {}
        self.shell(before + "".join(as_shell(block, expected) for block in blocks(ROOT / page)))
        outputs = [(self.folder / name).read_text() for name in expected]
        for shown, output in zip(expected.values(), outputs, strict=True):
            pattern = as_pattern(shown, variable)
            matches = re.fullmatch(pattern, re.sub(variable, "\0", output))
            self.assertTrue(matches, f"{page} shows\n{shown}but the output is\n{output}")
        return "".join(outputs)

    def result(self, name, output):
        return float(re.findall(rf"\b{name} +([\d.]+)", output)[-1])

    def stand_in(self, model, folder, config, options):
        """Makes the folder of a tiny model, and returns shell text that then downloads nothing."""
        (self.folder / folder).mkdir()
        (self.folder / folder / "config.json").write_text(json.dumps(config))
        self.shell(
            f"ampc train models/{model} --config {folder} {options} -D precision=f32 --windows 1 "
            f"--export {folder}/model.safetensors"
        )
        return "hf() { :; }\n"

    @needs_torch
    def test_torch_in_the_readme(self):
        snippets = {block.language: block.text for block in blocks(ROOT / "README.md")}
        (self.folder / "snippet.py").write_text(PYTHON_PROGRAM + snippets["python"])
        (self.folder / "snippet.c").write_text(C_PROGRAM % snippets["c"])
        self.follow("README.md", WITH_PACKAGE + "python snippet.py\n")
        self.shell(
            "cc $CFLAGS snippet.c -Ibuild/include -Lbuild -lampc -Wl,-rpath,build && ./a.out"
        )
        summary = self.shell("ampc inspect run.safetensors --json")
        self.assertEqual(json.loads(summary)["checkpoint"]["micro_batches"], 3 * 4 + 5)

    @needs_torch
    def test_torch_in_the_guide(self):
        output = self.follow("docs/guides/pytorch-model.md", WITH_PACKAGE)
        ours, theirs = self.result("ampc", output), self.result("PyTorch", output)
        self.assertAlmostEqual(ours, theirs, delta=0.002)
        self.assertGreater(self.result("accuracy", output), 0.9)

    def test_pictures(self):
        write_pictures(self.folder / "photos")
        tiny = "-D width=4 -D batch=4"
        config = {"pretrained_cfg": {"input_size": [3, 64, 64]}}
        before = self.stand_in("resnet18.ir", "resnet18", config, f"--data photos/train {tiny}")
        before += f'ampc() {{ command ampc "$@" {tiny}; }}\n'
        self.follow("docs/guides/pictures.md", before, ANY_NUMBER)

    def test_readme_names_the_test_command_of_ci(self):
        for file in ["README.md", ".ci/run"]:
            self.assertRegex((ROOT / file).read_text(), r"(?m)^scripts/test\b")

    @needs_torch
    def test_language_model(self):
        (self.folder / "val.bin").write_bytes(bytes([1, 0, 2, 0, 3, 0, 5, 0]) * 16)
        sizes = ["vocab_size", "hidden_size", "intermediate_size"]
        config = dict.fromkeys(sizes, 64) | {"num_hidden_layers": 1, "num_attention_heads": 2}
        options = "-D lora=false -D time=4 --data val.bin:u16"
        before = self.stand_in("llama.ir", "smol", config | {"model_type": "llama"}, options)
        before += WITH_PACKAGE + (
            f"python {shlex.quote(str(ROOT / 'tests/python/small_tokenizer.py'))} smol\n"
        )
        # Whether any window overflows depends on the weights.
        self.follow("docs/guides/language-model.md", before, rf"\d+ applied.*|{ANY_NUMBER}")
        self.assertTrue((self.folder / "tuned/tokenizer.json").exists())

    def test_embedding(self):
        self.assertGreater(self.result("accuracy", self.follow("docs/guides/embedding.md")), 0.95)
        ElementTree.parse(self.folder / "run.svg")

    def test_online(self):
        self.assertEqual(self.follow("docs/guides/online.md"), "gain 2.35\ngain 2.77\n")

    def test_gan_and_target_network(self):
        output = self.follow("docs/guides/gan.md")
        self.assertAlmostEqual(self.result("centre", output), 3, delta=0.2)
        self.assertAlmostEqual(self.result("value", output), 5, delta=0.1)

    @unittest.skipUnless(shutil.which("mpirun"), "it needs MPI")
    def test_several_gpus(self):
        for name in ["make_data.py", "pump.ir"]:
            (self.folder / name).write_text(listing("docs/guides/embedding.md", name))
        output = self.follow("docs/guides/gpus.md", before="python3 make_data.py\n")
        self.assertGreater(self.result("accuracy", output), 0.9)

    def test_divergence(self):
        self.follow("docs/guides/divergence.md")

    def test_walkthrough(self):
        self.follow("docs/internals/walkthrough.md")

    def test_classic_faults(self):
        page = "docs/internals/verifier.md"
        (self.folder / "line.ir").write_text(listing("docs/internals/walkthrough.md", "line.ir"))
        self.follow(page)
        lowered = self.folder / "lowered.ir"
        original = lowered.read_text()
        edits, answers = (
            [block.text for block in blocks(ROOT / page) if block.language == language]
            for language in ["diff", "text"]
        )
        self.assertGreaterEqual(len(edits), 3)
        for edit, shown in zip(edits, answers, strict=True):
            lowered.write_text(apply_diff(edit, original))
            answer = self.shell("ampc lowered.ir -o step.bin", status=1).splitlines()[0]
            self.assertEqual(without_positions(answer), without_positions(shown.strip()))

    def test_rule_that_spares_biases(self):
        (rule,) = [block.text for block in blocks(ROOT / "docs/reference/pytorch.md")]
        model = "input x : f32[2, 2]\nforward { loss = linear(x, 2) }\ntrain { lr = 1 }\n"
        (self.folder / "rule.ir").write_text(model + rule)
        self.assertIn("@ampc.optimizer.bias.exp_avg", self.shell("ampc rule.ir --emit ir"))

    def test_installed_pages_keep_their_links(self):
        installed = list(self.prefix.rglob("*.md"))
        self.assertGreater(len(installed), len(list(ROOT.glob("docs/**/*.md"))))
        broken = [link for page in installed for link in broken_links(page, self.prefix)]
        self.assertEqual(broken, [])


if __name__ == "__main__":
    unittest.main()
