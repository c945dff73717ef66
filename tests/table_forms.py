"""The ways in which users save one table."""

import pandas as pd
from hypothesis import strategies as st


def with_title(table, file):
    file.write_text("Survey of May\nImage,count: 16\n\n" + table.to_csv(index=False).replace("\n", "\n\n"))


def second_sheet(table, file):
    with pd.ExcelWriter(file) as book:
        pd.DataFrame({"id": [1], "name": ["notes"]}).to_excel(book, sheet_name="About", index=False)
        table.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)


WRITERS = st.sampled_from(
    [
        ("t.csv", lambda table, file: table.to_csv(file)),
        ("t.csv", lambda table, file: table.to_csv(file, index=False, quoting=1, lineterminator="\r\n")),
        ("t.csv", lambda table, file: table.to_csv(file, index=False, sep=";", decimal=",", encoding="utf-8-sig")),
        ("t.csv", lambda table, file: file.write_text(table[:5].to_csv(index=False) + table[5:].to_csv(index=False))),
        ("t.csv", with_title),
        ("t.tsv", lambda table, file: table.to_csv(file, index=False, sep="\t")),
        ("t.txt", lambda table, file: table.to_csv(file, index=False, sep="|", lineterminator="\r")),
        ("t.xlsx", lambda table, file: table.to_excel(file)),
        ("t.xlsx", second_sheet),
        ("t.parquet", lambda table, file: table.to_parquet(file)),
    ]
)
