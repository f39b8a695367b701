functions {
  vector rates(real t, vector z, vector theta) {
    return [(theta[1] - theta[2] * z[2]) * z[1], (theta[4] * z[1] - theta[3]) * z[2]]';
  }
}
data {
  int N;
  array[N] real time, hare, lynx;
}
parameters {
  vector<lower=0>[4] theta;
  vector<lower=0>[2] z_init, sigma;
}
model {
  array[N] vector[2] z;
  z[1] = z_init;
  z[2:N] = ode_rk45(rates, z_init, time[1], time[2:N], theta);
  theta ~ normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]);
  z_init ~ lognormal(log(10), 1);
  sigma ~ lognormal(-1, 1);
  hare ~ lognormal(log(z[:, 1]), sigma[1]);
  lynx ~ lognormal(log(z[:, 2]), sigma[2]);
}
