"""MLflow's server as `shiftune ui` runs it, through the entry point `mlflow.app`.

MLflow keeps its mode and a table's columns in the browser, where no tag reaches. So its page gets a script.
"""

from importlib.resources import files
from pathlib import Path


def create_app() -> object:
    from mlflow.server.fastapi_app import app, flask_app  # slow to import

    script = (files("shiftune.tracking") / "first_visit.js").read_text("utf-8")
    page = Path(str(flask_app.static_folder), "index.html").read_text("utf-8")
    page = page.replace("</head>", f"<script>{script}</script></head>")
    flask_app.view_functions["serve"] = lambda: page
    return app
