package io.cacheguard.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.cache.interceptor.SimpleKey;
import org.springframework.data.domain.PageRequest;

class KeysTest extends Shared {
  private record Query(String team, String name) {}

  private static String keyOf(Object key) {
    return ((GuardedCache) PRODUCTS).redisKey(key).substring("shop:products::".length());
  }

  @Test
  void ordinaryKeysAreSpringsOwn() {
    assertEquals("a, b", keyOf("a, b"));
    assertEquals("7,8", keyOf(List.of(7, "8")));
    Stream.of(
            SimpleKey.EMPTY,
            new SimpleKey(7, null, "a,b: c", "", List.of("x", "y"), new int[] {1}),
            new SimpleKey("tea", PageRequest.of(1, 20)),
            new Query("7", "plan"))
        .forEach(key -> assertEquals(key.toString(), keyOf(key)));
  }

  @Test
  void twoDifferentCallsNeverShareAKey() {
    Map<String, Object> calls = new HashMap<>();
    Stream.of(
            new SimpleKey("a, b", "c"),
            new SimpleKey("a", "b, c"),
            new SimpleKey("a", "b", "c"),
            new SimpleKey("a", null),
            new SimpleKey("a", "null"),
            new SimpleKey(List.of("a", "b"), 1),
            new SimpleKey("[a", "b]", 1),
            new SimpleKey(List.of(), 1),
            new SimpleKey(List.of(""), 1),
            List.of("a,b"),
            List.of("a", "b"),
            List.of("a", keyOf(List.of("a,b")).substring(2)),
            List.of(List.of(1, 2), List.of(3)),
            List.of(List.of(1), List.of(2, 3)),
            Map.of("a=b", "c"),
            Map.of("a", "b=c"),
            new Query("a, name=b", "c"),
            new Query("a", "b, name=c"))
        .forEach(key -> assertNull(calls.put(keyOf(key), key), key::toString));
  }

  @Test
  void anArgumentWithNoStableTextIsRefused() {
    var key = new SimpleKey(7, new Object());
    var error = assertThrows(IllegalArgumentException.class, () -> PRODUCTS.get(key, () -> "row"));
    assertTrue(error.getMessage().contains("Name a field"));
  }
}
