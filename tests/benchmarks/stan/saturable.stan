// Centred, which suits these rich data, and with the depot solved by formula as pkdsl does.
functions {
  vector rates(real t, vector a, real dose, real ka, real vm, real km, real v) {
    return [dose * ka * exp(-ka * t) - vm * a[1] / (km * v + a[1])]';
  }
}
data {
  int N, T;
  array[T] real time;
  array[N] real dose;
  array[N] vector[T] conc;
}
parameters {
  real<lower=0> tvka, tvvm, tvv, km, sigma;
  vector<lower=0>[3] omega;
  vector[N] log_ka, log_vm, log_v;
}
model {
  tvka ~ lognormal(0, 0.5);
  tvvm ~ lognormal(log(20), 0.5);
  tvv ~ lognormal(log(30), 0.5);
  km ~ lognormal(log(4), 0.5);
  sigma ~ normal(0, 0.5);
  omega ~ normal(0, 0.5);
  log_ka ~ normal(log(tvka), omega[1]);
  log_vm ~ normal(log(tvvm), omega[2]);
  log_v ~ normal(log(tvv), omega[3]);
  for (i in 1:N) {
    array[T] vector[1] a = ode_rk45(rates, [0]', 0, time, dose[i], exp(log_ka[i]), exp(log_vm[i]), km, exp(log_v[i]));
    conc[i] ~ lognormal(log(to_vector(a[:, 1])) - log_v[i], sigma);
  }
}
