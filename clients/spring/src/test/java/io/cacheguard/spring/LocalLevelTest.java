package io.cacheguard.spring;

import static io.cacheguard.spring.Support.until;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.cacheguard.CacheGuard;
import io.cacheguard.Stats;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.context.ConfigurableApplicationContext;

/** An application that keeps values in the process follows its own writes and those of others. */
class LocalLevelTest extends Shared {
  private static ConfigurableApplicationContext application;
  private static Catalogue local;

  @BeforeAll
  static void start() {
    application =
        start(
            Lenient.class,
            "spring.main.lazy-initialization=true",
            "spring.cache.redis.key-prefix=shop:",
            "cacheguard.local.bytes=1MB",
            "cacheguard.local.ttl=1h");
    local = application.getBean(Catalogue.class);
  }

  @AfterAll
  static void stop() {
    application.close();
  }

  private static void keepOldValue(String id) {
    local.saveTagged(id, "old");
    CacheGuard guard = application.getBean(CacheGuard.class);
    long before = guard.stats().get(Stats.Counter.LOCAL_HITS);
    until(
        () ->
            local.findPublished(id, () -> "not asked").equals("old")
                && guard.stats().get(Stats.Counter.LOCAL_HITS) > before);
  }

  private static void write(Catalogue writer, String how, String id) {
    switch (how) {
      case "put" -> writer.save(id, "new");
      case "evict" -> writer.delete(id);
      case "all" -> writer.deleteAll();
      case "tag" -> writer.invalidate("product:" + id, () -> {});
      default -> REDIS.send("DEL shop:products::" + id);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"DEL", "put", "evict", "all", "tag"})
  void anotherApplicationsWriteIsFollowed(String how) {
    keepOldValue(how);
    write(CATALOGUE, how, how);
    until(() -> local.findPublished(how, () -> "new").equals("new"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"put", "evict", "all", "tag"})
  void itsOwnWriteIsSeenAtOnce(String how) {
    keepOldValue("own-" + how);
    write(local, how, "own-" + how);
    assertEquals("new", local.findPublished("own-" + how, () -> "new"));
  }
}
