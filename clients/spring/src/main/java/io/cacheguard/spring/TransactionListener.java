package io.cacheguard.spring;

import io.cacheguard.LoadContext;
import java.util.Objects;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.AbstractTransactionStatus;

/** Hears from a transaction manager when a transaction begins, and when it is undone. */
final class TransactionListener implements TransactionExecutionListener {
  @Override
  public void afterBegin(TransactionExecution transaction, Throwable failure) {
    if (failure == null && transaction.isNewTransaction() && TransactionWrites.isInTransaction()) {
      TransactionWrites.begin(
          Objects.requireNonNullElseGet(DatabaseUse.sessionBegan(), System::nanoTime));
    }
  }

  /**
   * After {@code setRollbackOnly}, a cached method around it goes on and may return undone rows.
   */
  @Override
  public void beforeRollback(TransactionExecution transaction) {
    if (!transaction.isReadOnly()
        && transaction instanceof AbstractTransactionStatus status
        && status.isLocalRollbackOnly()) {
      LoadContext.current().ifPresent(LoadContext::skipStore);
    }
  }
}
