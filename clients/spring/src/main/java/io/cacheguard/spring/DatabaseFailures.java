package io.cacheguard.spring;

import java.sql.SQLException;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;

/**
 * Tells a failing database from an exception that is about one call.
 *
 * @param types the classes of exception, or of its causes, that mean a failing database
 */
record DatabaseFailures(List<Class<?>> types) {
  /** Ends the walk along a chain of causes that has a loop. */
  private static final int MAX_CAUSES = 16;

  /**
   * The classes of SQLSTATE with which a working database refuses one call: for no row or too many,
   * bad data, a constraint, the transaction's state, a conflict, a bad statement or a missing
   * right, or an error that a procedure raises.
   */
  private static final Set<String> REFUSALS =
      Set.of("02", "21", "22", "23", "25", "40", "42", "45", "P0");

  boolean include(Throwable error) {
    return Stream.iterate(error, Objects::nonNull, Throwable::getCause)
        .limit(MAX_CAUSES)
        .anyMatch(cause -> types.stream().anyMatch(type -> matches(type, cause)));
  }

  private static boolean matches(Class<?> type, Throwable cause) {
    return type.isInstance(cause)
        && !(type == SQLException.class && isRefusal(((SQLException) cause).getSQLState()));
  }

  private static boolean isRefusal(String state) {
    return state != null && state.length() >= 2 && REFUSALS.contains(state.substring(0, 2));
  }
}
