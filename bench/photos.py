"""Four of scikit-image's photos, with five model-written captions each, of about Flickr's length."""

import itertools
import json
from pathlib import Path

import skimage
from PIL import Image

CAPTIONS = {
    "chelsea.png": [
        "A brown tabby cat with green eyes stares at the camera .",
        "A close view of a striped cat with long white whiskers .",
        "The furry face of a cat that is looking slightly to the side .",
        "An orange and brown cat with a pink nose sits indoors .",
        "A curious cat watches something with its large eyes wide open .",
    ],
    "coffee.png": [
        "A red cup of coffee stands on a saucer with a spoon .",
        "An espresso in a small cup sits on a wooden table .",
        "A silver spoon lies beside a cup filled with frothy coffee .",
        "Someone has left a hot drink on a matching red saucer .",
        "A small coffee is served on a dark table in a cafe .",
    ],
    "rocket.jpg": [
        "A white rocket waits on its launch pad in the evening .",
        "Four tall towers surround a rocket under a dark blue sky .",
        "Bright lights shine on a spacecraft shortly before it is launched .",
        "A tall rocket stands upright between metal towers at dusk .",
        "The launch site is lit up as night begins to fall .",
    ],
    "astronaut.png": [
        "A smiling woman in an orange space suit poses beside a flag .",
        "An astronaut holds her helmet in front of a model shuttle .",
        "A woman with short hair wears a bright orange flight suit .",
        "The portrait of a pilot with an American flag behind her .",
        "A female astronaut smiles for an official photograph in her uniform .",
    ],
}


ENDINGS = ["", "today", "again", "at noon", "in winter", "in summer", "last night", "this morning", "once more"]


def annotate(folder: Path, count: int = 4) -> tuple[Path, list[tuple[Path, list[str]]]]:
    """Writes annotations, and also returns them. Past the fourth, photos are crops, and captions have other endings."""
    items = []
    for number, (name, captions) in zip(range(count), itertools.cycle(CAPTIONS.items())):
        turn, path = number // len(CAPTIONS), folder / f"photo {number}.jpg"
        image = Image.open(Path(skimage.__file__).parent / "data" / name).convert("RGB")
        image.crop((2 * turn, 2 * turn, *image.size)).save(path, quality=95)
        ending = [*ENDINGS[turn % len(ENDINGS)].split(), *ENDINGS[turn // len(ENDINGS)].split(), "."]
        items.append((path, [" ".join([caption.removesuffix(" ."), *ending]) for caption in captions]))
    path = folder / "annotations.json"
    path.write_text(json.dumps([{"image": str(image), "caption": captions} for image, captions in items]))
    return path, items
