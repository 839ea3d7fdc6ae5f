"""Figures. The report shares `labels`, `places` and `coastlines`, which need no Matplotlib."""
