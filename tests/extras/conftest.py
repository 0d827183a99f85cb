"""Keeps the frameworks from clouds, hubs and the user's credentials."""

from services import stay_on_this_machine

stay_on_this_machine()
