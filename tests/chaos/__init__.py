"""The crash campaign. docs/contributing/crash-campaign.md gives the method."""
