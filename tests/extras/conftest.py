"""Keeps the frameworks from clouds, hubs and the user's credentials, bar one way to get a model."""

import os
import subprocess
import sys

import pytest
from services import stay_on_this_machine

USERS_ENVIRONMENT = dict(os.environ)
stay_on_this_machine()

DOWNLOAD = """
import sys, huggingface_hub
files = ["config.json", "model.safetensors"]
print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=files, token=False))
"""


@pytest.fixture
def download():
    """Fetches a public model from the Hugging Face Hub, in a process of its own, to a folder."""
    return lambda model: subprocess.check_output(
        [sys.executable, "-c", DOWNLOAD, model], env=USERS_ENVIRONMENT, text=True
    ).strip()
