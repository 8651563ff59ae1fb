package io.cacheguard.spring;

import io.cacheguard.CallInterruptedException;
import io.cacheguard.DeadlineException;
import io.cacheguard.LoadFailedException;
import io.cacheguard.RejectedException;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;

/**
 * The application's handler, without the errors that protect the database. If it hid those, every
 * reader would run the method.
 */
record ProtectiveErrorHandler(CacheErrorHandler own) implements CacheErrorHandler {
  @Override
  public void handleCacheGetError(RuntimeException error, Cache cache, Object key) {
    if (error instanceof LoadFailedException
        || error instanceof DeadlineException
        || error instanceof RejectedException
        || error instanceof CallInterruptedException) {
      throw error;
    }
    own.handleCacheGetError(error, cache, key);
  }

  @Override
  public void handleCachePutError(RuntimeException error, Cache cache, Object key, Object value) {
    own.handleCachePutError(error, cache, key, value);
  }

  @Override
  public void handleCacheEvictError(RuntimeException error, Cache cache, Object key) {
    own.handleCacheEvictError(error, cache, key);
  }

  @Override
  public void handleCacheClearError(RuntimeException error, Cache cache) {
    own.handleCacheClearError(error, cache);
  }
}
