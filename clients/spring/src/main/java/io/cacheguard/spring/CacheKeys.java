package io.cacheguard.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheguard.KeyTemplate;
import java.lang.reflect.Method;
import java.lang.reflect.RecordComponent;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;
import org.springframework.cache.interceptor.SimpleKey;
import org.springframework.util.ReflectionUtils;

/**
 * Keeps two different calls from sharing a key. Spring joins the parts of a key with commas, so
 * {@code ("a, b", "c")} and {@code ("a", "b, c")} have one text. A key with a part that could be
 * misread gets a digest of its parts after that text. Every other key stays as Spring makes it.
 */
final class CacheKeys {
  private static final int DIGEST_BYTES = 16;
  private static final int MAX_DEPTH = 16;

  /** The record's class need not be public. */
  private static final ClassValue<List<Method>> ACCESSORS =
      new ClassValue<>() {
        @Override
        protected List<Method> computeValue(Class<?> type) {
          return Stream.of(type.getRecordComponents())
              .map(RecordComponent::getAccessor)
              .filter(Method::trySetAccessible)
              .toList();
        }
      };

  private final String text;
  private final String separator;

  /** The key's texts, and numbers for its shape. */
  private final List<Object> parts = new ArrayList<>();

  private boolean canBeMisread;

  private CacheKeys(String text, String separator) {
    this.text = text;
    this.separator = separator;
  }

  /** Takes a key, and the text that Spring has made of it. */
  static String makeUnique(Object key, String text) {
    if (key instanceof String || key instanceof Number) {
      return text;
    }
    boolean isList = key instanceof Collection || key instanceof Object[];
    var reading = new CacheKeys(text, isList ? "," : ", ");
    reading.read(key, 0);
    return reading.canBeMisread ? text + "#" + reading.digest() : text;
  }

  private void read(Object part, int depth) {
    if (part instanceof CharSequence || part instanceof Character) {
      parts.add(part.toString());
      canBeMisread |= depth > 0 && looksLikeMore(part.toString());
    } else if (part == null || part instanceof Number || depth > MAX_DEPTH) {
      parts.add(-1);
    } else if (part instanceof SimpleKey key) {
      readList(Arrays.asList(SpringInternals.argumentsOf(key)), depth);
    } else if (part instanceof Object[] items) {
      readList(Arrays.asList(items), depth);
    } else if (part instanceof Collection<?> items) {
      readList(items, depth);
    } else if (part instanceof Map<?, ?> map) {
      canBeMisread |= map.keySet().stream().anyMatch(name -> String.valueOf(name).contains("="));
      readAll(map.keySet(), depth);
      readAll(map.values(), depth);
    } else if (part instanceof Optional<?> optional) {
      readAll(optional.stream().toList(), depth);
    } else if (part instanceof Record) {
      ACCESSORS
          .get(part.getClass())
          .forEach(accessor -> read(ReflectionUtils.invokeMethod(accessor, part), depth + 1));
    } else {
      parts.add(-1);
      checkStable(part);
    }
  }

  private void readList(Collection<?> items, int depth) {
    // Spring writes no brackets for the lists in a key that is itself a list.
    canBeMisread |= depth > 0 && separator.equals(",");
    // One empty text reads as no item.
    canBeMisread |= items.size() == 1 && "".equals(items.iterator().next());
    readAll(items, depth);
  }

  private void readAll(Collection<?> items, int depth) {
    parts.add(items.size());
    items.forEach(item -> read(item, depth + 1));
  }

  private boolean looksLikeMore(String part) {
    int digestAt = part.length() - 2 * DIGEST_BYTES - 1;
    return part.contains(separator)
        || part.equals("null")
        || part.startsWith("[")
        || part.startsWith("{")
        || part.endsWith("]")
        || part.endsWith("}")
        || part.startsWith("#", digestAt);
  }

  /** A converter, or a record's own text, may have left its address out. */
  private void checkStable(Object part) {
    if (!KeyTemplate.hasOwnText(part.getClass()) && text.contains(part.toString())) {
      throw new IllegalArgumentException(
          "A cache key has a "
              + part.getClass().getTypeName()
              + ", which has no stable text. Name a field of it, as in key = \"#order.id\","
              + " or give it a toString()");
    }
  }

  private String digest() {
    try {
      var digest = MessageDigest.getInstance("SHA-256");
      for (Object part : parts) {
        String head = part instanceof String string ? string.length() + ":" : "#";
        digest.update((head + part + ";").getBytes(UTF_8));
      }
      return HexFormat.of().formatHex(digest.digest(), 0, DIGEST_BYTES);
    } catch (NoSuchAlgorithmException impossible) {
      throw new IllegalStateException(impossible);
    }
  }
}
