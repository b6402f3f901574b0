import re

from pragdiv.commands.tools import main


def test_status_has_one_line_for_a_data_set_s_tables_and_knows_what_is_downloaded(tmp_path, capsys):
    for name in ("colors/filteredCorpus.csv", "refbank/image_data/image_metadata.csv"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    main(["status", "--data-root", str(tmp_path), "--output-root", str(tmp_path)])
    printed = capsys.readouterr().out
    for line in (
        r"present +colors annotations .*filteredCorpus.csv",
        r"missing +tangrams annotations .*trials.csv and 5 more \(fetched when first needed\)",
        r"missing +photobook annotations .* and 15 more \(fetched when first needed\)",
        r"missing +tangrams images .*\(fetched when first needed\)",
        r"missing +photobook images .*\(fetched when first needed\)",
        r"missing +flickr8k images .*\(put it there yourself\)",
    ):
        assert len(re.findall(f"{line}\n", printed)) == 1, line
