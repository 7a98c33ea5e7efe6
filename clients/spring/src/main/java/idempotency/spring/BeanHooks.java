package idempotency.spring;

import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.sql.Connection;
import java.util.concurrent.Callable;
import javax.sql.DataSource;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.PriorityOrdered;
import org.springframework.core.task.TaskExecutor;
import org.springframework.scheduling.annotation.AsyncConfigurer;

/**
 * Wraps each DataSource, to see its commits, and each TaskExecutor, to follow a request into its
 * tasks. A wrapped bean still injects as its own class.
 */
final class BeanHooks implements BeanPostProcessor, PriorityOrdered {
  /** It is registered early, because another post-processor may need a DataSource. */
  @Override
  public int getOrder() {
    return LOWEST_PRECEDENCE;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean instanceof DataSource && !name.equals(KeyStore.POOL_BEAN)) {
      return proxy(bean, BeanHooks::watchConnection);
    }
    if (bean instanceof TaskExecutor) {
      return proxy(bean, BeanHooks::carryTask);
    }
    if (bean instanceof AsyncConfigurer) {
      return proxy(
          bean,
          call -> {
            Object result = call.proceed();
            return result instanceof TaskExecutor ? proxy(result, BeanHooks::carryTask) : result;
          });
    }
    return bean;
  }

  private static Object proxy(Object bean, MethodInterceptor interceptor) {
    Class<?> type = bean.getClass();
    ProxyFactory factory = new ProxyFactory(bean);
    factory.setProxyTargetClass(!Modifier.isFinal(type.getModifiers()));
    factory.addAdvice(interceptor);
    return factory.getProxy(type.getClassLoader());
  }

  private static Object carryTask(MethodInvocation call) throws Throwable {
    Context context = Context.current();
    Method method = call.getMethod();
    Object[] arguments = call.getArguments();
    if (context.attempt() != null
        && arguments.length > 0
        && method.getName().matches("execute|submit.*")) {
      Class<?> type = method.getParameterTypes()[0];
      if (type == Runnable.class) {
        arguments[0] = Idempotency.carry((Runnable) arguments[0]);
      } else if (type == Callable.class && arguments[0] instanceof Callable<?> task) {
        arguments[0] = (Callable<?>) () -> context.call(task);
      }
    }
    return call.proceed();
  }

  private static Object watchConnection(MethodInvocation call) throws Throwable {
    Object result = call.proceed();
    return result instanceof Connection connection ? CommitHook.watch(connection) : result;
  }
}
