package io.cacheguard.spring;

import java.time.Duration;
import java.util.Collection;
import java.util.Objects;
import org.springframework.transaction.support.ResourceHolder;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/**
 * What this thread has of the database: a connection, and a view that may be older than its newest
 * rows. Times are by {@link System#nanoTime}.
 */
final class DatabaseUse {
  private static final long STARTED = System.nanoTime();
  private static final ThreadLocal<Long> REQUEST_BEGAN = new ThreadLocal<>();
  private static final ThreadLocal<Long> LAST_SEEN_IDLE = ThreadLocal.withInitial(() -> STARTED);

  /** A suspended transaction keeps its connection. */
  private static final ThreadLocal<Integer> SUSPENDED = ThreadLocal.withInitial(() -> 0);

  private DatabaseUse() {}

  static void requestBegins() {
    REQUEST_BEGAN.set(System.nanoTime());
    noteIdle();
  }

  static void requestEnds() {
    REQUEST_BEGAN.remove();
  }

  static boolean isOfEarlierRequest(long time) {
    Long request = REQUEST_BEGAN.get();
    return request != null && time - request < 0;
  }

  static void noteIdle() {
    if (SUSPENDED.get() == 0) {
      LAST_SEEN_IDLE.set(System.nanoTime());
    }
  }

  /** Returns a time before the start of a transaction whose manager does not tell of it. */
  static long lastSeenIdle() {
    return LAST_SEEN_IDLE.get();
  }

  static void countSuspended(int change) {
    SUSPENDED.set(Math.max(0, SUSPENDED.get() + change));
  }

  /** Returns when the oldest rows that it can see were read, or null if it sees only new ones. */
  static Long viewBegan() {
    return TransactionWrites.isInTransaction()
        ? (Long) TransactionWrites.open().viewBegan
        : sessionBegan();
  }

  static long viewBeganOrNow() {
    return Objects.requireNonNullElseGet(viewBegan(), System::nanoTime);
  }

  /** With open-in-view, a request's entities outlive the transactions that read them. */
  static Long sessionBegan() {
    Long request = REQUEST_BEGAN.get();
    return request != null && resources().stream().anyMatch(OrmSessions::hasEntities)
        ? request
        : null;
  }

  static Duration ageOf(long time) {
    return Duration.ofNanos(Math.max(0, System.nanoTime() - time));
  }

  /** Whether it would keep a connection from others while it waits. */
  static boolean mayHoldConnection() {
    return SUSPENDED.get() > 0
        || TransactionSynchronizationManager.isActualTransactionActive()
        || hasConnection();
  }

  /** Whether its next query needs nothing from the pool. */
  static boolean hasConnection() {
    Collection<Object> resources = resources();
    return resources.stream().anyMatch(OrmSessions::isSession)
        ? resources.stream().anyMatch(OrmSessions::isConnected)
        : resources.stream().anyMatch(ResourceHolder.class::isInstance);
  }

  private static Collection<Object> resources() {
    return TransactionSynchronizationManager.getResourceMap().values();
  }
}
