<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>udepot</groupId>
    <artifactId>udepot-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>udepot</artifactId>
  <description>A durable key-value store that runs at the speed of an NVMe drive</description>

  <properties>
    <cargo.target>${project.basedir}/../../../target</cargo.target>
    <cargo.output>${cargo.profile}</cargo.output>
  </properties>

  <build>
    <resources>
      <resource>
        <directory>${cargo.target}/${cargo.output}</directory>
        <includes><include>libudepot_jni.so</include></includes>
        <targetPath>udepot/native/${os.name}-${os.arch}</targetPath>
      </resource>
      <resource>
        <directory>${project.basedir}/../../..</directory>
        <includes><include>LICENSE-*</include></includes>
        <targetPath>META-INF</targetPath>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>exec-maven-plugin</artifactId>
        <version>3.6.3</version>
        <executions>
          <execution>
            <phase>generate-resources</phase>
            <goals><goal>exec</goal></goals>
            <configuration>
              <executable>cargo</executable>
              <arguments>
                <argument>rustc</argument>
                <argument>--locked</argument>
                <argument>--package=udepot-jni</argument>
                <argument>--profile=${cargo.profile}</argument>
                <argument>--target-dir=${cargo.target}</argument>
                <argument>--</argument>
                <argument>-Cstrip=debuginfo</argument>
                <!-- Its threads may outlive the class loader. -->
                <argument>-Clink-arg=-Wl,-z,nodelete</argument>
              </arguments>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <!-- The last build may have been of another profile. -->
        <configuration><overwrite>true</overwrite></configuration>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <archive>
            <manifestEntries><Automatic-Module-Name>udepot</Automatic-Module-Name></manifestEntries>
          </archive>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>dev</id>
      <activation>
        <property><name>cargo.profile</name><value>dev</value></property>
      </activation>
      <properties><cargo.output>debug</cargo.output></properties>
    </profile>
  </profiles>
</project>
