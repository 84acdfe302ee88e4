"""Re-ranking beside transformers' BLIP, and its memory at COCO's size. BLIP has its full size, and random weights."""

import subprocess
import tempfile
import time
from pathlib import Path

import torch
import transformers as hf
from photos import CAPTIONS

PROGRAM = Path(__file__).parent.parent / "build" / "bench_rerank"
TEXTS = [caption for captions in CAPTIONS.values() for caption in captions]


def ours(folder: Path, precision: str, images: int, depth: int, versions: int, read: int) -> list[float]:
    """Seconds a pair, with each image's encoding; the different pairs; and the peak megabytes."""
    arguments = [PROGRAM, folder, precision, folder / "captions.txt", images, depth, versions, read]
    output = subprocess.run(list(map(str, arguments)), check=True, capture_output=True, text=True).stdout
    return [float(number) for number in output.split()]


def theirs(folder: Path, dtype: torch.dtype, together: int, calls: int) -> float:
    """Seconds a pair. The image has been encoded already."""
    model = hf.BlipForImageTextRetrieval.from_pretrained(folder, dtype=dtype)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    states = model.vision_model(torch.rand(1, 3, 384, 384, dtype=dtype)).last_hidden_state.expand(together, -1, -1)
    texts = [text.removesuffix(" .") for text in TEXTS] * (calls + 1) * together
    seconds = []
    for call in range(calls + 1):
        tokens = tokenizer(texts[call * together : (call + 1) * together], padding=True, return_tensors="pt")
        start = time.perf_counter()
        fused = model.text_encoder(tokens.input_ids, attention_mask=tokens.attention_mask, encoder_hidden_states=states)
        model.itm_head(fused.last_hidden_state[:, 0])
        seconds.append(time.perf_counter() - start)
    return sum(seconds[1:]) / calls / together


def main() -> None:
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = hf.BlipConfig(text_config={"num_attention_heads": 12}, vision_config={"initializer_range": 0.02})
        hf.BlipForImageTextRetrieval(config).save_pretrained(folder)
        hf.BlipImageProcessor().save_pretrained(folder)
        hf.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased").save_pretrained(folder)
        (folder / "captions.txt").write_text("\n".join(TEXTS))

        print("ms a pair, in a job of Flickr30K's size: misrank; transformers by 1 and by 32; ratios")
        for precision, dtype in (("bf16", torch.bfloat16), ("fp32", torch.float32)):
            each = ours(folder, precision, 1000, 128, 1, 4)[0]
            peers = [theirs(folder, dtype, 1, 40), theirs(folder, dtype, 32, 1)]
            print(precision, *(f"{1000 * x:8.2f}" for x in (each, *peers)), *(f"{x / each:6.1f}x" for x in peers))
        _, pairs, megabytes = ours(folder, "auto", 5000, 256, 2, 4)
        print(f"A joint attack on all of COCO, first four images: {pairs / 1e6:.1f} M pairs, peak {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
