"""A published release's tables in other forms: data frames, CSV files and a workbook."""
