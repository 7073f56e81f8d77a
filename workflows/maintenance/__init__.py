"""Taking any machine out of service and bringing it back: hold, drain, disrupt, back up, validate."""
