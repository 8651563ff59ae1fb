package io.cacheguard.internal.support;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Runs one read's steps, one at a time and in order, so that its state needs no lock. They run in
 * the caller's thread until it leaves, and then in a pool.
 */
public final class Mailbox implements Executor {
  private final BlockingQueue<Runnable> steps = new LinkedBlockingQueue<>();
  private final Executor pool;

  /** Whether some thread is taking steps, or is about to. */
  private final AtomicBoolean taken = new AtomicBoolean(true);

  public Mailbox(Executor pool) {
    this.pool = pool;
  }

  @Override
  public void execute(Runnable step) {
    steps.add(step);
    schedule();
  }

  /** Runs the next step in this thread. Returns false if none came in time. */
  public boolean runNext(long nanos) throws InterruptedException {
    Runnable step = steps.poll(nanos, NANOSECONDS);
    if (step != null) {
      step.run();
    }
    return step != null;
  }

  /** Says that this thread takes no more steps. */
  public void leave() {
    taken.set(false);
    schedule();
  }

  private void schedule() {
    if (!steps.isEmpty() && taken.compareAndSet(false, true)) {
      pool.execute(this::runAll);
    }
  }

  private void runAll() {
    try {
      for (Runnable step; (step = steps.poll()) != null; ) {
        step.run();
      }
    } finally {
      leave();
    }
  }
}
