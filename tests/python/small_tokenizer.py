"""A tokenizer of a few words, with a chat template. As a script, it saves that in a folder."""

import sys

import tokenizers
import transformers

WORDS = [f"w{i}" for i in range(40)] + ["user", "assistant", "system", "think"]
MARKED = (
    "{{ bos_token }}{% for m in messages %}<turn> {{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn> assistant\n{% endif %}"
)


def make_tokenizer(template=MARKED):
    """Its end of a turn is its padding too, and it adds a start by itself."""
    words = ["<end>", "<s>", "<turn>", "?", *WORDS]
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "?")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    inner.add_special_tokens(words[:3])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        bos_token="<s>",
        eos_token="<end>",
        pad_token="<end>",
        chat_template=template,
    )


if __name__ == "__main__":
    make_tokenizer().save_pretrained(sys.argv[1])
