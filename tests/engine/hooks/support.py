"""MLflow with its files in a test's folder."""


def local_mlflow(folder):
    """Return the environment variables with which MLflow reaches no server."""
    return {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",  # Creating a database would take seconds.
        "MLFLOW_TRACKING_URI": (folder / "mlruns").as_uri(),
    }


def mlflow_values(folder, metric):
    """Return each MLflow run's logged values of a metric. Importing MLflow would take seconds."""
    files = (folder / "mlruns").glob(f"*/*/metrics/{metric}")
    return [[float(line.split()[1]) for line in file.read_text().splitlines()] for file in files]
