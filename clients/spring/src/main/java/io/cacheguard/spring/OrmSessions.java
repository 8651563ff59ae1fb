package io.cacheguard.spring;

import jakarta.persistence.EntityManager;
import org.hibernate.engine.spi.SessionImplementor;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.util.ClassUtils;

/** Looks into the JPA sessions among the resources that Spring has bound to a thread. */
final class OrmSessions {
  private static final boolean HAS_JPA =
      isPresent("jakarta.persistence.EntityManager")
          && isPresent("org.springframework.orm.jpa.EntityManagerHolder");
  private static final boolean HAS_HIBERNATE = isPresent("org.hibernate.Session");

  private OrmSessions() {}

  static boolean isSession(Object resource) {
    return HAS_JPA && resource instanceof EntityManagerHolder;
  }

  /** Hibernate keeps its connection from the first query on. Others keep it for a transaction. */
  static boolean isConnected(Object resource) {
    if (!isSession(resource)) {
      return false;
    }
    EntityManager manager = ((EntityManagerHolder) resource).getEntityManager();
    return isHibernates(manager)
        ? WithHibernate.isConnected(manager)
        : manager.isOpen() && manager.isJoinedToTransaction();
  }

  /** Whether it may hold entities that were read earlier. */
  static boolean hasEntities(Object resource) {
    if (!isSession(resource)) {
      return false;
    }
    EntityManager manager = ((EntityManagerHolder) resource).getEntityManager();
    return !isHibernates(manager) || WithHibernate.hasEntities(manager);
  }

  private static boolean isHibernates(EntityManager manager) {
    return HAS_HIBERNATE && manager.isOpen() && WithHibernate.isSession(manager);
  }

  private static boolean isPresent(String name) {
    return ClassUtils.isPresent(name, OrmSessions.class.getClassLoader());
  }

  /** A class of its own, so that Hibernate need not be on the classpath. */
  private static final class WithHibernate {
    static boolean isSession(EntityManager manager) {
      return manager.getDelegate() instanceof SessionImplementor;
    }

    static boolean isConnected(EntityManager manager) {
      return session(manager).getJdbcCoordinator().getLogicalConnection().isPhysicallyConnected();
    }

    static boolean hasEntities(EntityManager manager) {
      return session(manager).getStatistics().getEntityCount() > 0;
    }

    private static SessionImplementor session(EntityManager manager) {
      return (SessionImplementor) manager.getDelegate();
    }
  }
}
