"""CSV, as ERDDAP, people and spreadsheets write it."""
