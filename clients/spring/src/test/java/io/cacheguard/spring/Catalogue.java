package io.cacheguard.spring;

import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.transaction.annotation.Transactional;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** A method for each use of the annotations. A test gives each call its body. */
class Catalogue {
  @Cacheable(cacheNames = "products", key = "#id")
  public Object find(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "products", sync = true, key = "#id")
  public Object findSync(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "products", key = "#id")
  public CompletableFuture<Object> findLater(String id, Supplier<CompletableFuture<Object>> query) {
    return query.get();
  }

  @Cacheable(cacheNames = "products", sync = true, key = "#id")
  public CompletableFuture<Object> findLaterSync(
      String id, Supplier<CompletableFuture<Object>> query) {
    return query.get();
  }

  @Cacheable(cacheNames = "products", sync = true, key = "#id")
  @CacheTags("'product:' + #id")
  public Mono<String> findMono(String id, Mono<String> query) {
    return query;
  }

  @Cacheable(cacheNames = "products", key = "#id", unless = "#result == 'draft'")
  public Mono<Object> findReactively(String id, Mono<Object> query) {
    return query;
  }

  @Cacheable(cacheNames = "pages", key = "#id")
  public Flux<String> list(String id, Flux<String> query) {
    return query;
  }

  @Cacheable(cacheNames = "products", key = "#id")
  @CachePut(cacheNames = "pages", key = "#id")
  public String findAndPut(String id, Supplier<String> query) {
    return query.get();
  }

  @Cacheable(cacheNames = "products", key = "#id", condition = "!#reload")
  @CachePut(cacheNames = "products", key = "#id", condition = "#reload")
  public Object findOrReload(String id, boolean reload, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "products", key = "#id")
  public Optional<String> findOptional(String id, Supplier<Optional<String>> query) {
    return query.get();
  }

  @Cacheable(
      cacheNames = "products",
      condition = "#id != 'private'",
      unless = "#result == 'draft'",
      key = "#id")
  public String findPublished(String id, Supplier<String> query) {
    return query.get();
  }

  @Cacheable(cacheNames = "products", key = "#id")
  @CacheTags({"'product:' + #id", "#result.split(' ').!['word:' + #this]"})
  public String findTagged(String id, Supplier<String> query) {
    return query.get();
  }

  @Cacheable(cacheNames = "products", key = "#id")
  @CacheTags("'product:' + #misspelt")
  public String findMisspelt(String id) {
    return "teapot";
  }

  @Cacheable(
      cacheNames = {"products", "pages"},
      key = "#id")
  @CacheEvict(cacheNames = "searches", key = "#id")
  public String findTwice(String id, Supplier<String> query) {
    return query.get();
  }

  @Cacheable(cacheNames = "pages", key = "#id")
  public String page(String id, Supplier<String> query) {
    return query.get();
  }

  @CachePut(cacheNames = "products", key = "#id")
  public String saveAfter(String id, Supplier<String> update) {
    return update.get();
  }

  @CachePut(cacheNames = "products", key = "#id")
  public String save(String id, String name) {
    return name;
  }

  @CachePut(cacheNames = "products", key = "#id")
  @CacheTags("'product:' + #id")
  public String saveTagged(String id, String name) {
    return name;
  }

  @CacheEvict(cacheNames = "products", key = "#id")
  public void delete(String id) {}

  @CacheEvict(cacheNames = "products", beforeInvocation = true, key = "#id")
  public void deleteFirst(String id, Runnable update) {
    update.run();
  }

  @CacheEvict(cacheNames = "products", allEntries = true)
  public void deleteAll() {}

  @Transactional
  @CacheEvict(cacheNames = "products", key = "#id")
  public void update(String id, Runnable update) {
    update.run();
  }

  @CacheEvict(cacheNames = "products", key = "#id")
  public Mono<Void> deleteReactively(String id) {
    return Mono.empty();
  }

  @CacheEvict(cacheNames = "products", beforeInvocation = true, key = "#id")
  public Mono<Void> deleteFirstReactively(String id) {
    return Mono.empty();
  }

  @CacheEvict(cacheNames = "products", allEntries = true)
  public Flux<String> deleteAllReactively() {
    return Flux.just("one", "two");
  }

  @CachePut(cacheNames = "products", key = "#id")
  public Mono<String> saveReactively(String id, String name) {
    return Mono.just(name);
  }

  @InvalidateTags("#tag")
  public void invalidate(String tag, Runnable update) {
    update.run();
  }

  @InvalidateTags("#result")
  public CompletableFuture<String> invalidateLater(CompletableFuture<String> update) {
    return update;
  }
}
