"""The search for a change of settings that cures a failure, and the proof that it does."""
