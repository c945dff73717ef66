"""Views of records: MLflow, Markdown leaderboards, reports and terminal summaries."""
