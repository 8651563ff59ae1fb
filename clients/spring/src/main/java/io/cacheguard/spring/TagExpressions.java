package io.cacheguard.spring;

import io.cacheguard.KeyTemplate;
import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.context.expression.BeanFactoryResolver;
import org.springframework.context.expression.MethodBasedEvaluationContext;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.MethodClassKey;
import org.springframework.core.ParameterNameDiscoverer;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.expression.EvaluationException;
import org.springframework.expression.Expression;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.util.Assert;
import org.springframework.util.CollectionUtils;
import org.springframework.util.ObjectUtils;

/** Finds and evaluates the expressions of {@link CacheTags} or {@link InvalidateTags}. */
final class TagExpressions<A extends Annotation> {
  private static final SpelExpressionParser PARSER = new SpelExpressionParser();
  private static final ParameterNameDiscoverer NAMES = new DefaultParameterNameDiscoverer();

  private final Class<A> type;
  private final Function<A, String[]> sources;
  private final BeanFactoryResolver beans;
  private final Map<MethodClassKey, Optional<OfMethod>> methods = new ConcurrentHashMap<>();

  TagExpressions(Class<A> type, Function<A, String[]> sources, BeanFactory beans) {
    this.type = type;
    this.sources = sources;
    this.beans = new BeanFactoryResolver(beans);
  }

  /** Returns a method's expressions, if it has the annotation. */
  Optional<OfMethod> of(Method called, Class<?> targetClass) {
    return methods.computeIfAbsent(
        new MethodClassKey(called, targetClass),
        unused -> {
          Method method = AopUtils.getMostSpecificMethod(called, targetClass);
          return Optional.ofNullable(AnnotatedElementUtils.findMergedAnnotation(method, type))
              .map(annotation -> new OfMethod(method, annotation));
        });
  }

  /** What {@code #root} is in an expression. */
  record Root(Object target, Object[] args, String methodName) {}

  /** An unknown variable is an error, since its null would give every value the same wrong tag. */
  private static final class Variables extends MethodBasedEvaluationContext {
    private final Set<String> known;

    Variables(Root root, Method method, Set<String> known) {
      super(root, method, root.args(), NAMES);
      this.known = known;
    }

    @Override
    public Object lookupVariable(String name) {
      Assert.isTrue(
          known.contains(name),
          () ->
              "A tag of "
                  + ((Root) getRootObject().getValue()).methodName()
                  + " uses the unknown #"
                  + name
                  + ". Parameter names need the compiler's -parameters flag");
      return super.lookupVariable(name);
    }
  }

  /** The expressions of one method. */
  final class OfMethod {
    final A annotation;
    private final Method method;
    private final List<Expression> expressions;
    private final Set<String> variables;

    private OfMethod(Method method, A annotation) {
      this.method = method;
      this.annotation = annotation;
      expressions = Stream.of(sources.apply(annotation)).map(PARSER::parseExpression).toList();
      List<String> names = new ArrayList<>(List.of("result"));
      Stream.ofNullable(NAMES.getParameterNames(method)).flatMap(Stream::of).forEach(names::add);
      for (int index = 0; index < method.getParameterCount(); index++) {
        names.addAll(List.of("a" + index, "p" + index));
      }
      variables = Set.copyOf(names);
    }

    List<String> evaluate(Object target, Object[] args, Object result) {
      var context = new Variables(new Root(target, args, method.getName()), method, variables);
      context.setBeanResolver(beans);
      context.setVariable("result", result);
      List<String> tags = new ArrayList<>();
      for (Expression expression : expressions) {
        try {
          collect(expression.getValue(context), tags);
        } catch (EvaluationException error) {
          if (result != null || !expression.getExpressionString().contains("#result")) {
            throw error;
          }
        }
      }
      return tags;
    }

    private void collect(Object value, List<String> tags) {
      if (value instanceof Collection<?> many) {
        many.forEach(each -> collect(each, tags));
      } else if (ObjectUtils.isArray(value)) {
        collect(CollectionUtils.arrayToList(value), tags);
      } else if (value != null) {
        Assert.isTrue(
            KeyTemplate.hasOwnText(value.getClass()),
            () ->
                "A tag of "
                    + method.getName()
                    + " is a "
                    + value.getClass().getName()
                    + ", which has no stable text. Name a field of it, such as its id");
        tags.add(value.toString());
      }
    }
  }
}
