"""Steps that runbooks share. Each owns its timeouts, its retries and what it says about itself."""
