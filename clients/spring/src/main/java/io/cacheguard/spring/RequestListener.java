package io.cacheguard.spring;

import jakarta.servlet.ServletRequestEvent;
import jakarta.servlet.ServletRequestListener;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** Notes when each web request begins, which is before its open-in-view session does. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(ServletRequestListener.class)
class RequestListener {
  @Bean
  ServletRequestListener cacheGuardRequestListener() {
    return new ServletRequestListener() {
      @Override
      public void requestInitialized(ServletRequestEvent event) {
        DatabaseUse.requestBegins();
      }

      @Override
      public void requestDestroyed(ServletRequestEvent event) {
        DatabaseUse.requestEnds();
      }
    };
  }
}
