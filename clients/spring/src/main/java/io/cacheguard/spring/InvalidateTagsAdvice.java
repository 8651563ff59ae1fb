package io.cacheguard.spring;

import java.lang.reflect.Method;
import java.util.Optional;
import java.util.concurrent.CompletionStage;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.util.Assert;
import org.springframework.util.ObjectUtils;
import org.springframework.util.function.SingletonSupplier;

/** Carries out {@link InvalidateTags}. */
final class InvalidateTagsAdvice implements MethodInterceptor {
  private final TagExpressions<InvalidateTags> expressions;
  private final Supplier<Optional<CacheWrites>> writes;

  InvalidateTagsAdvice(BeanFactory beans) {
    expressions = new TagExpressions<>(InvalidateTags.class, InvalidateTags::value, beans);
    writes =
        SingletonSupplier.of(
            () -> Optional.ofNullable(beans.getBeanProvider(CacheWrites.class).getIfAvailable()));
  }

  @Override
  public Object invoke(MethodInvocation call) throws Throwable {
    CacheWrites cache = writes.get().orElse(null);
    if (cache == null) {
      return call.proceed();
    }
    Method method = call.getMethod();
    Assert.state(
        !GuardedCacheInterceptor.isReactive(method),
        () -> "@InvalidateTags needs a plain result or a CompletableFuture: " + method);
    Object target = call.getThis();
    var tags = expressions.of(method, AopProxyUtils.ultimateTargetClass(target)).orElseThrow();
    UnaryOperator<Object> invalidate =
        value -> {
          Object result = ObjectUtils.unwrapOptional(value);
          cache.invalidateTags(
              tags.evaluate(target, call.getArguments(), result), tags.annotation.soft());
          return value;
        };
    Object result;
    try {
      result =
          TransactionWrites.runWriter(
              transaction ->
                  cache.hideTags(
                      transaction, () -> tags.evaluate(target, call.getArguments(), null)),
              () -> proceed(call));
    } catch (ThrowableWrapper thrown) {
      throw thrown.getOriginal();
    }
    return result instanceof CompletionStage<?> later
        ? later.thenApply(invalidate)
        : invalidate.apply(result);
  }

  private static Object proceed(MethodInvocation call) {
    try {
      return call.proceed();
    } catch (Throwable error) {
      throw new ThrowableWrapper(error);
    }
  }
}
