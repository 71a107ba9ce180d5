"""Plant data and lab sheets, from files, databases and frames; and tables back to files.

Reading has three stages:

1. `opening` turns a source into a `Table` of named columns, through `text`, `workbook` or `database`.
   In a text file or a sheet, `header` tells the titles and names from the data.
2. `time_columns`, `numerals` and `quality` work out what the columns hold.
3. `layouts` makes tags of the columns, and `read` merges those of all sources into `Samples`.
   For a lab sheet, `lab` and `sampling` make `LabResults` instead.

A live.toml skips the first two: `server` reads its tags' history from the plant.

Each inference is announced in a note. Where a source is ambiguous, a `Question` names the setting that
settles it.
"""
