//! What every entry point shares: flags, logs, tokens and routes
