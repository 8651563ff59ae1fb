"""redis-py and valkey-py, blocking and asyncio. They are alike, so neither is imported."""
