"""What the guard does while a node is down: the breaker, fallback loads and retries."""
