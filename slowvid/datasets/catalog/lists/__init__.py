"""Reading a user's list of videos."""
