"""BLEU, ROUGE-L and CIDEr of 5,000 COCO captions, as a whole process, beside a script with pycocoevalcap.

The script needs Java, and reads only the references that it needs, from a file that is made for it.
"""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

from measuring import ROOT, medians, options_of, python_seconds, show

from pragdiv.data.karpathy import KarpathyDataModule
from pragdiv.storage.cache import Cache

SCRIPT = """
import json
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

references = PTBTokenizer().tokenize(json.load(open("references.json")))
texts = PTBTokenizer().tokenize({str(row["image_id"]): [row] for row in json.load(open("texts.json"))})
print([scorer.compute_score(references, texts)[0] for scorer in (Bleu(4), Rouge(), Cider())])
"""


def write_files(root: Path, folder: Path) -> None:
    """Each picture gets the caption of a validation picture."""
    corpus = KarpathyDataModule("coco", Cache(folder / "cache"), root=root, download=False).corpus
    items = corpus.items("test")
    references = {item.referent.id: [{"caption": text} for text in item.references] for item in items}
    pairs = zip(items, corpus.items("val"), strict=True)
    texts = [{"image_id": item.referent.id, "caption": other.references[0]} for item, other in pairs]
    (folder / "references.json").write_text(json.dumps(references))
    (folder / "texts.json").write_text(json.dumps(texts))


def main() -> None:
    parser = options_of(__doc__, repeats=3)
    parser.add_argument("--root", type=Path, default=Path("data"), help="holds coco/dataset_coco.json")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_files(options.root, folder := Path(name))
        arguments = ["dataset=coco", f"data_root={options.root.absolute()}", "predictions=texts.json"]
        ours = partial(python_seconds, folder, ROOT / "evaluate.py", *arguments, "metrics=[overlap]")

        def from_cold() -> float:
            shutil.rmtree(folder / "outputs" / "cache", ignore_errors=True)
            return ours()

        turns = {
            "pycocoevalcap": partial(python_seconds, folder, "-c", SCRIPT),
            "pragdiv, with an empty cache": from_cold,
            "pragdiv, with the annotations cached": ours,
        }
        show(
            [{"work": work, "seconds": taken} for work, taken in medians(turns, options.repeats).items()],
            options.json,
        )


if __name__ == "__main__":
    main()
