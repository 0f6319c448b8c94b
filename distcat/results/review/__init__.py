"""`distcat review`: the report, served on this machine, with edits that go straight into the run."""
