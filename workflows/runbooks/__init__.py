"""A package for each playbook, with the steps that only it uses."""
