package io.cacheguard;

import io.cacheguard.internal.support.Text;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.OffsetDateTime;
import java.time.ZonedDateTime;
import java.time.temporal.Temporal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.Date;
import java.util.IdentityHashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.stream.Stream;

/**
 * Compares a value with the copy that its bytes decode to.
 *
 * <p>It follows records, arrays and the JDK's collections, and compares the text, numbers and times
 * in them. A list may come back as another kind of list, and a time in another zone. In the fields
 * of any other class it compares only types, since such a class may leave fields out on purpose.
 */
public final class ValueChanges {
  /** Keeps a long chain of objects from filling the stack. */
  private static final int MAX_DEPTH = 64;

  private static final ClassValue<List<Field>> FIELDS =
      new ClassValue<>() {
        @Override
        protected List<Field> computeValue(Class<?> type) {
          return Stream.<Class<?>>iterate(type, each -> !isOfJdk(each), Class::getSuperclass)
              .flatMap(each -> Stream.of(each.getDeclaredFields()))
              .filter(field -> (field.getModifiers() & (Modifier.STATIC | Modifier.TRANSIENT)) == 0)
              .filter(Field::trySetAccessible)
              .toList();
        }
      };

  private final Set<Object> seen = Collections.newSetFromMap(new IdentityHashMap<>());

  /** The fields, indexes and keys that lead to what is being compared. */
  private final List<Object> path = new ArrayList<>();

  private String change;

  private ValueChanges() {}

  /** Describes the first change, with the path of its field. */
  public static Optional<String> find(Object value, Object copy) {
    return find(value, copy, false);
  }

  /** The same, but only for a field that has come back with another type. */
  public static Optional<String> findInTypes(Object value, Object copy) {
    return find(value, copy, true);
  }

  private static Optional<String> find(Object value, Object copy, boolean typesOnly) {
    var changes = new ValueChanges();
    changes.compare(value, copy, typesOnly);
    return Optional.ofNullable(changes.change);
  }

  private void compare(Object value, Object copy, boolean typesOnly) {
    if (value == copy || change != null || path.size() > MAX_DEPTH) {
      return;
    }
    if (value == null || copy == null) {
      noteUnless(typesOnly, value, copy);
    } else if (!haveSameKind(value, copy)) {
      noteUnless(false, value, copy);
    } else if (value instanceof Object[] items) {
      compareInOrder(Arrays.asList(items), Arrays.asList((Object[]) copy), typesOnly);
    } else if (!isOfJdk(value.getClass()) && !(value instanceof Enum)) {
      compareFields(value, copy, typesOnly);
    } else if (value instanceof Map<?, ?> map) {
      compareMaps(map, (Map<?, ?>) copy, typesOnly);
    } else if (value instanceof Set<?> set) {
      compareMembers(set, (Set<?>) copy, "a member", typesOnly);
    } else if (value instanceof List<?> items) {
      compareInOrder(items, (List<?>) copy, typesOnly);
    } else if (value instanceof Optional<?> optional) {
      compare(optional.orElse(null), ((Optional<?>) copy).orElse(null), typesOnly);
    } else {
      noteUnless(typesOnly || haveSameContent(value, copy), value, copy);
    }
  }

  private void compareAt(Object step, Object value, Object copy, boolean typesOnly) {
    path.add(step);
    compare(value, copy, typesOnly);
    path.remove(path.size() - 1);
  }

  private void compareFields(Object value, Object copy, boolean typesOnly) {
    // To look inside another library's collection could make it load its rows.
    if (value instanceof Collection || value instanceof Map || !seen.add(value)) {
      return;
    }
    for (Field field : FIELDS.get(copy.getClass())) {
      try {
        if (field.getDeclaringClass().isInstance(value)) {
          compareAt(
              field, field.get(value), field.get(copy), typesOnly || !(value instanceof Record));
        }
      } catch (IllegalAccessException impossible) {
        throw new IllegalStateException(impossible);
      }
    }
    if (change != null && !(value instanceof Record) && claimsToEqual(value, copy)) {
      change = null;
    }
  }

  /** A class may keep one content in several forms, as Protocol Buffers do. */
  private static boolean claimsToEqual(Object value, Object copy) {
    try {
      return value.equals(copy);
    } catch (RuntimeException | StackOverflowError unknown) {
      return false;
    }
  }

  private void compareInOrder(List<?> items, List<?> copies, boolean typesOnly) {
    if (items.size() != copies.size()) {
      noteUnless(typesOnly, items, copies);
    } else if (seen.add(items)) {
      Iterator<?> copy = copies.iterator();
      int index = 0;
      for (Object item : items) {
        compareAt(index++, item, copy.next(), typesOnly);
      }
    }
  }

  private void compareMaps(Map<?, ?> map, Map<?, ?> copy, boolean typesOnly) {
    if (seen.add(map)) {
      compareMembers(map.keySet(), copy.keySet(), "a key", typesOnly);
      for (Map.Entry<?, ?> entry : copy.entrySet()) {
        if (change == null && isPlain(entry.getKey()) && map.containsKey(entry.getKey())) {
          compareAt(entry.getKey(), map.get(entry.getKey()), entry.getValue(), typesOnly);
        }
      }
    }
  }

  /** They have no order and may lack {@code equals}, so only their kinds and number count. */
  private void compareMembers(Set<?> members, Set<?> copies, String what, boolean typesOnly) {
    Set<Class<?>> checked = Collections.newSetFromMap(new IdentityHashMap<>());
    for (Object copy : copies) {
      if (copy != null
          && change == null
          && !members.isEmpty()
          && checked.add(copy.getClass())
          && members.stream().noneMatch(member -> member != null && haveSameKind(member, copy))) {
        change = describe(what + " of " + where(), members.iterator().next(), copy);
      }
    }
    noteUnless(typesOnly || members.size() == copies.size(), members, copies);
  }

  private void noteUnless(boolean same, Object value, Object copy) {
    if (!same && change == null) {
      change = describe(where(), value, copy);
    }
  }

  private String where() {
    var text = new StringBuilder("value");
    for (Object step : path) {
      if (step instanceof Field field) {
        text.append('.').append(field.getName());
      } else {
        text.append('[').append(step instanceof Number ? step : Text.quote("" + step)).append(']');
      }
    }
    return text.toString();
  }

  /** It shows no content, which may be secret. */
  private static String describe(String where, Object value, Object copy) {
    return nameOf(value).equals(nameOf(copy))
        ? where + " comes back with other content"
        : where + " goes in as " + nameOf(value) + " and comes back as " + nameOf(copy);
  }

  private static String nameOf(Object value) {
    return value == null ? "null" : value.getClass().getTypeName();
  }

  /**
   * A proxy, or a subclass that only adds behaviour, may come back as the class that it extends.
   */
  private static boolean haveSameKind(Object value, Object copy) {
    for (Class<?> kind : List.of(Map.class, Set.class, List.class, Date.class, Object[].class)) {
      if (kind.isInstance(value)) {
        return kind.isInstance(copy);
      }
    }
    return value instanceof Collection
        ? copy instanceof Collection
        : copy.getClass().isInstance(value) || value.getClass().isInstance(copy);
  }

  private static boolean haveSameContent(Object value, Object copy) {
    if (value instanceof BigDecimal number) {
      return number.compareTo((BigDecimal) copy) == 0;
    }
    if (value instanceof Date time) {
      return time.getTime() == ((Date) copy).getTime();
    }
    if (value instanceof OffsetDateTime || value instanceof ZonedDateTime) {
      return Duration.between((Temporal) value, (Temporal) copy).isZero();
    }
    return !(isPlain(value) || value.getClass().isArray()) || Objects.deepEquals(value, copy);
  }

  /** Whether its {@code equals} compares its content. */
  private static boolean isPlain(Object value) {
    return value instanceof String
        || value instanceof Boolean
        || value instanceof Character
        || value instanceof Enum
        || value instanceof UUID
        || value instanceof Temporal
        || value instanceof Duration
        || (value instanceof Number && value instanceof Comparable);
  }

  private static boolean isOfJdk(Class<?> type) {
    return type.isArray() || type.getName().startsWith("java.");
  }
}
